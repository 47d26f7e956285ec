#pragma once

#include <stdio.h>
#include <stdlib.h>

#include "grace.h"

#define CHECK(condition)                                                              \
  do {                                                                                \
    if (!(condition)) {                                                               \
      fprintf(stderr, "%s:%d: %s (last error: %s)\n", __FILE__, __LINE__, #condition, \
              grace_last_error());                                                    \
      exit(1);                                                                        \
    }                                                                                 \
  } while (0)
