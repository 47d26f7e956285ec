// Registers the styles with a running LAMMPS, if that is the one which they were compiled for.
// Until that is known, only LAMMPS's C interface is called, which is the same in all its builds.
#include <dlfcn.h>

#include <cstdio>
#include <string>

#include "atom.h"
#include "comm.h"
#include "lammps.h"
#include "pair_grace.h"
#include "update.h"

#ifndef GRACE_LAMMPS_VERSION  // as yyyymmdd
#define GRACE_LAMMPS_VERSION 0
#endif

using namespace LAMMPS_NS;

namespace {

// What LAMMPS's manual prescribes for a plugin. Its header for this is often not installed.
struct Registration {
  const char *version, *style, *name, *info, *author;
  void* (*create)(void* lmp);
  void* handle;
};

#if !defined(__GLIBCXX__)
constexpr const char* kOtherStringAbi = "-stdlib=libstdc++";
#elif _GLIBCXX_USE_CXX11_ABI
constexpr const char* kOtherStringAbi = "-D_GLIBCXX_USE_CXX11_ABI=0";
#else
constexpr const char* kOtherStringAbi = "-D_GLIBCXX_USE_CXX11_ABI=1";
#endif

template <class Function>
Function* host(const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_DEFAULT, name));
}

const char* compiled_mpi() {
#if defined(MPI_STUBS)
  return "no MPI";
#elif defined(OPEN_MPI)
  return "Open MPI";
#else
  return "MPICH or one of its kin";
#endif
}

const char* running_mpi() {
  const auto has_mpi = host<int()>("lammps_config_has_mpi_support");
  if (has_mpi && !has_mpi()) return "no MPI";
  return dlsym(RTLD_DEFAULT, "ompi_mpi_comm_world") ? "Open MPI" : "MPICH or one of its kin";
}

// How the running LAMMPS differs from the one that the plugin was built for; empty if it does not.
std::string mismatch(LAMMPS* lmp) {
  const auto version = host<int(void*)>("lammps_version");
  const auto setting = host<int(void*, const char*)>("lammps_extract_setting");
  const auto global = host<void*(void*, const char*)>("lammps_extract_global");
  if (!version || !setting || !global)
    return "this LAMMPS does not export its symbols. Build it as a shared library.";
  if (GRACE_LAMMPS_VERSION && version(lmp) != GRACE_LAMMPS_VERSION)
    return "it was built for LAMMPS version " + std::to_string(GRACE_LAMMPS_VERSION) +
           ", but this is " + std::to_string(version(lmp)) +
           ". Run `grace_lammps build --lammps DIR` with the headers of this one.";
  if (const int size = setting(lmp, "tagint"); size != sizeof(tagint))
    return std::string("it was built for other integer sizes than this LAMMPS has. ") +
           "Run `grace_lammps build --sizes " + (size == 8 ? "bigbig`." : "smallbig`.");
  if (std::string(compiled_mpi()) != running_mpi())
    return std::string("it was built with ") + compiled_mpi() + ", but this LAMMPS has " +
           running_mpi() +
           ". Run `grace_lammps build` with the mpicxx of this LAMMPS first on PATH, or with "
           "--serial.";
  // With another kind of std::string, the functions that take one have other names. The build has
  // made LAMMPS's symbols weak, so the address of such a function is then null.
  if (const volatile auto takes_a_string = &utils::split_words; !takes_a_string)
    return std::string("it was built for another C++ string ABI than this LAMMPS has. ") +
           "Run `CXXFLAGS=" + kOtherStringAbi + " grace_lammps build`.";
  if (global(lmp, "nlocal") != &lmp->atom->nlocal || global(lmp, "ntypes") != &lmp->atom->ntypes ||
      global(lmp, "ntimestep") != &lmp->update->ntimestep)
    return "it was built with the headers of another LAMMPS version. "
           "Run `grace_lammps build --lammps DIR` with those of this one.";
  return "";
}

template <class Style>
void* create(void* lmp) {
  return static_cast<Pair*>(new Style(static_cast<LAMMPS*>(lmp)));
}

}  // namespace

extern "C" __attribute__((visibility("default"))) void lammpsplugin_init(void* instance,
                                                                         void* handle,
                                                                         void* registrar) {
  auto* lmp = static_cast<LAMMPS*>(instance);
  if (const std::string problem = mismatch(lmp); !problem.empty()) {
    // An exception of ours might not be caught. The first use of a style is the error that stops
    // LAMMPS.
    std::fprintf(stderr, "ERROR: The GRACE plugin cannot be used: %s\n", problem.c_str());
    return;
  }
  const auto add = [&](const char* name, const char* info, void* (*factory)(void*)) {
    Registration entry{lmp->version, "pair", name, info, "tensorpotential", factory, handle};
    reinterpret_cast<void (*)(Registration*, void*)>(registrar)(&entry, lmp);
  };
#define PAIR_CLASS
#define PairStyle(name, Style) add(#name, "pair style " #name, create<Style>)
#include "pair_grace.h"
}
