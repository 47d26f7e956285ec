// Stands in for MPI when the plugin is built for a LAMMPS without it. Such a LAMMPS has stubs of
// its own, but does not install their header. These are the types that its other headers use, and
// the two functions that the pair style calls.
#pragma once

#include <cstring>

#define MPI_STUBS

typedef int MPI_Comm;
typedef int MPI_Request;
typedef int MPI_Datatype;
typedef int MPI_Op;

enum { MPI_CHAR = sizeof(char), MPI_INT = sizeof(int) };  // a type is its size
enum { MPI_MIN, MPI_MAX };

static inline int MPI_Allreduce(const void* own, void* all, int count, MPI_Datatype type, MPI_Op,
                                MPI_Comm) {
  std::memcpy(all, own, static_cast<size_t>(count) * type);
  return 0;
}

static inline int MPI_Bcast(void*, int, MPI_Datatype, int, MPI_Comm) { return 0; }
