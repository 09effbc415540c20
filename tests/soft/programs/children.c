// fork, vfork, posix_spawn and exec, one at a time.
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

static void reap(pid_t child) {
  int status;
  waitpid(child, &status, 0);
  printf("%d\n", WEXITSTATUS(status));
  fflush(stdout);
}

int main(int argc, char** argv, char** environment) {
  if (argc > 1) return argv[1][0] - '0';
  sigset_t set;
  sigemptyset(&set);
  sigaddset(&set, SIGCHLD);
  sigprocmask(SIG_BLOCK, &set, NULL);  // so that it comes at no particular instruction

  pid_t child = fork();
  if (child == 0) _exit(1);
  reap(child);
  child = vfork();
  if (child == 0) _exit(execl(argv[0], argv[0], "2", NULL));
  reap(child);
  // Otherwise the child asks whether SIGTRAP is blocked, which a plain stepper changes.
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigaddset(&set, SIGTRAP);
  posix_spawnattr_setsigdefault(&attributes, &set);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGDEF);
  posix_spawn(&child, argv[0], NULL, &attributes, (char*[]){argv[0], "3", NULL}, environment);
  reap(child);
  return execl(argv[0], argv[0], "4", NULL);
}
