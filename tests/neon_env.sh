#!/usr/bin/env bash
# Compiles the runtime for 64-bit Arm into build/neon, and runs its C++ tests in an emulator.
# test_neon.py then runs the golden cases there. Debian has the tools in g++-aarch64-linux-gnu and
# qemu-user.
set -euo pipefail
cd "$(dirname "$0")/.."
for tool in aarch64-linux-gnu-g++ qemu-aarch64 cmake; do
  command -v $tool >/dev/null || { echo "error: this needs $tool on PATH." >&2; exit 1; }
done
cmake -S cpp_export -B build/neon -DGRACE_BUILD_TESTS=ON -DCMAKE_SYSTEM_NAME=Linux \
  -DCMAKE_SYSTEM_PROCESSOR=aarch64 -DCMAKE_C_COMPILER=aarch64-linux-gnu-gcc \
  -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++ \
  -DCMAKE_CROSSCOMPILING_EMULATOR='qemu-aarch64;-L;/usr/aarch64-linux-gnu'
cmake --build build/neon --parallel "$(getconf _NPROCESSORS_ONLN)"
ctest --test-dir build/neon --output-on-failure
