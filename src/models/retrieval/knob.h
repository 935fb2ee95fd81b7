#pragma once
#include <cstdlib>
#define KNOB(name, value)                                                \
  ([] {                                                                  \
    static const double k = getenv(name) ? atof(getenv(name)) : (value); \
    return k;                                                            \
  }())
