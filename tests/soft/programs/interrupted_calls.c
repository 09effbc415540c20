// Blocking system calls that signals interrupt.
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

static int channel[2];

static void feed(int signal) { write(channel[1], &signal, 1); }

static void alarm_soon(void (*handler)(int), int flags) {
  sigaction(SIGALRM, &(struct sigaction){.sa_handler = handler, .sa_flags = flags}, NULL);
  setitimer(ITIMER_REAL, &(struct itimerval){.it_value = {0, 20000}}, NULL);
}

int main(void) {
  char byte;
  pipe(channel);
  alarm_soon(feed, SA_RESTART);
  printf("restarted: %zd\n", read(channel[0], &byte, 1));

  sigset_t none, alarm;
  sigemptyset(&none);
  sigemptyset(&alarm);
  sigaddset(&alarm, SIGALRM);
  sigprocmask(SIG_BLOCK, &alarm, NULL);
  alarm_soon(feed, 0);
  printf("interrupted: %d\n", sigsuspend(&none) == -1 && errno == EINTR);
  sigprocmask(SIG_UNBLOCK, &alarm, &none);
  printf("blocked again: %d\n", sigismember(&none, SIGALRM));

  // A traced process is woken even by signals that it ignores.
  alarm_soon(SIG_IGN, 0);
  printf("slept: %d\n", nanosleep(&(struct timespec){0, 50000000}, NULL));
  alarm_soon(SIG_IGN, 0);
  struct epoll_event event;
  printf("timed out: %d\n", epoll_wait(epoll_create1(0), &event, 1, 50));
  return 0;
}
