// Loads two libraries in turn, which end up at the same address.
#include <dlfcn.h>
#include <stdio.h>

static void* use(const char* path) {
  void* library = dlopen(path, RTLD_LAZY);
  int (*compute)(int) = dlsym(library, "compute");
  printf("%d\n", compute(10));
  dlclose(library);
  return compute;
}

int main(void) {
  void* first = use("./first.so");
  return use("./second.so") != first;
}
