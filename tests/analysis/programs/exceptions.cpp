#include "mark.h"

namespace {
volatile int zero;
}

// Cleanup runs in the frame that owns the object.
struct Guard {
  const char* stack;
  __attribute__((always_inline)) ~Guard() { MARK(stack); }
};

extern "C" {

FRAME void third() {
  const Guard guard{"*;main;rethrower;first;second;third"};
  if (zero == 0) throw 1;
}

FRAME void second() {
  const Guard guard{"*;main;rethrower;first;second"};
  CALL(third());
}

FRAME void first() {
  const Guard guard{"*;main;rethrower;first"};
  CALL(second());
}

FRAME void rethrower() {
  try {
    CALL(first());
  } catch (int) {
    MARK("*;main;rethrower");
    throw;
  }
}

// The handler is in an outer call of the function that throws.
FRAME void recursive(int depth) {
  if (depth == 4) throw 2;
  if (depth != 1) {
    CALL(recursive(depth + 1));
    return;
  }
  try {
    CALL(recursive(depth + 1));
  } catch (int) {
    MARK("*;main;recursive;recursive");
  }
}
}

int main() {
  for (int i = 0; i < 3; ++i) {
    try {
      rethrower();
    } catch (int) {
      MARK("*;main");
    }
    recursive(zero);
  }
  MARK("*;main");
}
