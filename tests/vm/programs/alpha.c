#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

void alpha_opens(void) { close(open("/dev/null", O_RDONLY)); }

void alpha_sleeps(void) { usleep(1000); }

int main(void) {
  for (int i = 0; i < 5; ++i) {
    alpha_opens();
    alpha_sleeps();
  }
  printf("alpha %d\n", getpid());
}
