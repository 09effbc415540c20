#include <stdio.h>
#include <sys/utsname.h>
#include <unistd.h>

void beta_asks(void) {
  struct utsname name;
  uname(&name);
}

void beta_sleeps(void) { usleep(1000); }

int main(void) {
  for (int i = 0; i < 7; ++i) {
    beta_asks();
    beta_sleeps();
  }
  printf("beta %d\n", getpid());
}
