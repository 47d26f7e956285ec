cmake_minimum_required(VERSION 3.18)
project(grace LANGUAGES C CXX)

option(GRACE_BUILD_TESTS "Build the C++ tests" OFF)
set(GRACE_WIDE_KERNELS "avx2;avx512" CACHE STRING "The further kernels to build on x86-64")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
add_compile_options(-Wall -Wextra -fno-math-errno)
find_package(Threads REQUIRED)

add_library(grace_core OBJECT
  runtime/batch.cpp
  runtime/c_interface.cpp
  runtime/cpu/cpu_engine.cpp
  runtime/cpu/fit.cpp
  runtime/cpu/fuse.cpp
  runtime/cpu/incremental.cpp
  runtime/cpu/kernels/dispatch.cpp
  runtime/cpu/lengths.cpp
  runtime/cpu/order.cpp
  runtime/cpu/plan.cpp
  runtime/cpu/runner.cpp
  runtime/cpu/shortcuts.cpp
  runtime/cpu/steps_copy.cpp
  runtime/cpu/steps_density.cpp
  runtime/cpu/steps_fit.cpp
  runtime/cpu/steps_forms.cpp
  runtime/cpu/steps_functions.cpp
  runtime/cpu/sums.cpp
  runtime/cpu/usage.cpp
  runtime/cpu/variants.cpp
  runtime/cpu/worker.cpp
  runtime/cpu_count.cpp
  runtime/cuda/card.cpp
  runtime/cuda/cuda_engine.cpp
  runtime/cuda/driver.cpp
  runtime/cuda/executor.cpp
  runtime/cuda/kernel_file.cpp
  runtime/cuda/layout.cpp
  runtime/file/json.cpp
  runtime/file/tensor_file.cpp
  runtime/fit_interface.cpp
  runtime/model.cpp
  runtime/moves/site_grid.cpp
  runtime/moves/sites.cpp
  runtime/neighbors/images.cpp
  runtime/neighbors/lattice.cpp
  runtime/neighbors/neighbor_list.cpp
  runtime/program/check_node.cpp
  runtime/program/program.cpp
  runtime/self_check.cpp
  runtime/thread_pool.cpp
  runtime/workspace.cpp)
target_include_directories(grace_core PRIVATE include runtime)
# On Arm, a compiler would fuse multiplications and additions where it likes. One bond must get the
# same bits wherever it is computed.
target_compile_options(grace_core PRIVATE -ffp-contract=off)
set(GRACE_OBJECTS $<TARGET_OBJECTS:grace_core>)

# One copy of the kernels for each instruction set; only these files get its compiler flags.
macro(grace_add_kernels isa vector_bytes)
  add_library(grace_${isa} OBJECT runtime/cpu/kernels/kernels.cpp)
  target_include_directories(grace_${isa} PRIVATE runtime)
  target_compile_definitions(grace_${isa} PRIVATE GRACE_ISA=${isa} GRACE_VECTOR_BYTES=${vector_bytes})
  target_compile_options(grace_${isa} PRIVATE -ffp-contract=fast ${ARGN})
  # Newer GCCs do not fuse the multiplications and additions of a loop with a single sum. An atom
  # would then get other bits at the end of a block than in its middle.
  target_compile_options(grace_${isa} PRIVATE $<$<CXX_COMPILER_ID:GNU>:--param=avoid-fma-max-bits=0>)
  list(APPEND GRACE_OBJECTS $<TARGET_OBJECTS:grace_${isa}>)
endmacro()

grace_add_kernels(baseline 16)  # SSE2 or NEON
include(CheckCXXSourceCompiles)  # ask the compiler, since a Mac also builds for its other processor
check_cxx_source_compiles("int main() { return __x86_64__; }" GRACE_FOR_X86)
if(NOT GRACE_FOR_X86)
  set(GRACE_WIDE_KERNELS "")
elseif(GRACE_WIDE_KERNELS STREQUAL ON)
  set(GRACE_WIDE_KERNELS avx2 avx512)
endif()
if(avx2 IN_LIST GRACE_WIDE_KERNELS)
  grace_add_kernels(avx2 32 -mavx2 -mfma)
  target_compile_definitions(grace_core PRIVATE GRACE_AVX2)
endif()
if(avx512 IN_LIST GRACE_WIDE_KERNELS)
  grace_add_kernels(avx512 64 -mavx512f -mavx2 -mfma)
  target_compile_definitions(grace_core PRIVATE GRACE_AVX512)
  # Older assemblers do not know AMX.
  check_cxx_source_compiles("int main() { asm(\"tdpbf16ps %tmm2, %tmm1, %tmm0\"); }" GRACE_HAS_AMX)
  if(GRACE_HAS_AMX AND CMAKE_SYSTEM_NAME STREQUAL Linux)
    target_compile_definitions(grace_core PRIVATE GRACE_AMX)
    target_compile_definitions(grace_avx512 PRIVATE GRACE_AMX)
  endif()
endif()

add_library(grace SHARED ${GRACE_OBJECTS})
target_include_directories(grace PUBLIC
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>)
target_link_libraries(grace PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
if(NOT APPLE)  # so that no template of the standard library mixes with another library's copy
  target_link_options(grace PRIVATE "LINKER:--version-script=${PROJECT_SOURCE_DIR}/exports.map")
endif()

# `grace_lammps build` finds these beside the shared library, in a build folder too.
add_library(grace_static STATIC ${GRACE_OBJECTS})
set_target_properties(grace_static PROPERTIES OUTPUT_NAME grace)
configure_file(include/grace.h lammps/grace.h COPYONLY)
file(GLOB_RECURSE plugin_sources CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} lammps/*.cpp lammps/*.h)
foreach(source ${plugin_sources})
  configure_file(${source} ${source} COPYONLY)
endforeach()

if(SKBUILD)
  install(TARGETS grace grace_static DESTINATION tensorpotential/lib)
  install(DIRECTORY ${PROJECT_BINARY_DIR}/lammps DESTINATION tensorpotential/lib)
else()
  include(GNUInstallDirs)
  install(TARGETS grace EXPORT grace)
  install(TARGETS grace_static)
  install(FILES include/grace.h DESTINATION include)
  install(EXPORT grace FILE graceConfig.cmake NAMESPACE grace::
          DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/grace)
endif()

if(GRACE_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
