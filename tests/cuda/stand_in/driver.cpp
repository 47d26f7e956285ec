// A stand-in for NVIDIA's driver, which runs the kernels' source on the CPU with shim.h.
//
// It is built against the real cuda.h, which gives its functions their symbols and types. It is as
// strict as a driver may be: queued work runs only when the host waits, new memory holds NaN, the
// host cannot touch the card's memory, and every call needs a current context.
//
// Tests steer it with environment variables:
//   STAND_IN_ARCHITECTURE  that of the cards; 90 by default
//   STAND_IN_CARDS         their number; 2 by default
//   STAND_IN_BYTES         their memory
//   STAND_IN_FAULT         if set, the sums over neighbours are off by 1%, as from a bad compiler
//   STAND_IN_FOLDER        where compiled kernels are kept
#define SHIM_HAS_CMATH
#include "cuda/driver.h"

#include <cuda.h>
#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <fstream>
#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <type_traits>
#include <vector>

#include "shim.h"

// ---- The runtime's own declarations must be those of cuda.h.

namespace {

// The runtime writes an enum as an int and a handle as a void*.
template <class T>
struct Plain {
  using type = std::conditional_t<std::is_enum_v<T>, int, T>;
};
template <class T>
struct Plain<T*> {
  using type = std::conditional_t<std::is_class_v<T>, void, typename Plain<T>::type>*;
};
template <class Result, class... Parameters>
auto plain(Result (*)(Parameters...)) ->
    typename Plain<Result>::type (*)(typename Plain<Parameters>::type...);

#define AS_TEXT(name) #name
#define CHECK_DECLARATION(name, ...)                                                         \
  static_assert(std::is_same_v<decltype(plain(name)), decltype(grace::cuda::Driver::name)>); \
  static_assert(std::string_view(#name) == AS_TEXT(name), "cuda.h has a later version of this");
GRACE_CUDA_FUNCTIONS(CHECK_DECLARATION)

static_assert(grace::cuda::kOutOfMemory == CUDA_ERROR_OUT_OF_MEMORY);
static_assert(grace::cuda::kNoDevice == CUDA_ERROR_NO_DEVICE);
static_assert(grace::cuda::kMajorVersionAttribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
static_assert(grace::cuda::kMinorVersionAttribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
static_assert(grace::cuda::kNonBlockingStream == CU_STREAM_NON_BLOCKING);

}  // namespace

// ---- The state of the driver.

struct CUctx_st {
  int references;
};
struct CUstream_st {
  std::vector<std::function<void()>> queue;
};
struct CUfunc_st {
  std::string name;
  shim::Entry entry;
};
struct CUmod_st {
  std::string source;
  std::map<std::string, CUfunc_st> functions;
};

// Tests read these.
extern "C" {
long long stand_in_uploaded_bytes, stand_in_launches, stand_in_allocated_bytes, stand_in_last_card;
}

namespace {

constexpr size_t kPage = 4096;

std::recursive_mutex mutex;
thread_local std::vector<CUcontext> current;
CUctx_st contexts[8];
std::map<CUdeviceptr, size_t> allocations;
std::vector<CUmodule> uncompiled;

long long setting(const char* name, long long usual) {
  const char* text = std::getenv(name);
  return text ? std::atoll(text) : usual;
}

size_t free_bytes() {
  return std::max(0ll, setting("STAND_IN_BYTES", 1ll << 33) - stand_in_allocated_bytes);
}

// An allocation ends at a page that is never mapped, so that an access behind it ends the process.
size_t pages_for(size_t bytes) { return (bytes + kPage - 1) / kPage * kPage; }
void* first_page(CUdeviceptr address) { return reinterpret_cast<void*>(address / kPage * kPage); }

void protect_all(int access) {
  for (const auto& [address, bytes] : allocations)
    mprotect(first_page(address), pages_for(bytes), access);
}

bool is_allocated(CUdeviceptr address, size_t bytes) {
  auto found = allocations.upper_bound(address);
  return found != allocations.begin() && (--found, address + bytes <= found->first + found->second);
}

void replace_all(std::string& text, const std::string& old, const std::string& now) {
  for (size_t at = 0; (at = text.find(old, at)) != text.npos; at += now.size())
    text.replace(at, old.size(), now);
}

// Compiles all new modules as one file, since most of each is the same header. Each module gets a
// namespace of its own.
void compile_modules() {
  const std::string end_of_header = "// end of device.cuh\n";
  std::string text = "#include \"shim.h\"\n";
  for (size_t k = 0; k < uncompiled.size(); ++k) {
    std::string source = uncompiled[k]->source;
    const size_t split = source.find(end_of_header) + end_of_header.size();
    if (k == 0) text += source.substr(0, split);
    source.erase(0, split);
    replace_all(source, "extern \"C\" __global__", "");
    if (std::getenv("STAND_IN_FAULT")) replace_all(source, "_0 += ", "_0 += 1.01f * ");
    const std::string space = "module" + std::to_string(k);
    text += "namespace " + space + " {\n" + source + "}\n";
    for (const auto& [name, function] : uncompiled[k]->functions)
      text += "SHIM_ENTRY(" + space + name + ", " + space + "::" + name + ")\n";
  }
  const std::string stem =
      std::getenv("STAND_IN_FOLDER") + ("/" + std::to_string(std::hash<std::string>()(text)));
  if (access((stem + ".so").c_str(), R_OK)) {
    const std::string own = stem + "-" + std::to_string(getpid());
    std::ofstream(own + ".cpp") << text;
    // What would fault on a GPU traps here too: a misaligned access, or one beyond an array.
    const std::string command =
        "cd \"$STAND_IN_FOLDER\" && c++ -std=c++17 -O0 -w -pipe -fPIC -shared -fno-gnu-unique "
        "-fsanitize=alignment,bounds -fsanitize-undefined-trap-on-error -Wl,-Bsymbolic '" +
        own + ".cpp' ./libdriver.so -o '" + own + ".so' && mv '" + own + ".so' '" + stem + ".so'";
    if (std::system(command.c_str())) std::abort();
  }
  void* library = dlopen((stem + ".so").c_str(), RTLD_NOW);
  if (!library) std::abort();
  for (size_t k = 0; k < uncompiled.size(); ++k)
    for (auto& [name, function] : uncompiled[k]->functions)
      function.entry = reinterpret_cast<shim::Entry (*)()>(
          dlsym(library, ("module" + std::to_string(k) + name).c_str()))();
  uncompiled.clear();
}

// Runs a call that needs a context.
template <class Call>
CUresult in_context(Call call) {
  const std::lock_guard lock(mutex);
  if (current.empty() || current.back()->references < 1) return CUDA_ERROR_INVALID_CONTEXT;
  if constexpr (std::is_void_v<decltype(call())>)
    return call(), CUDA_SUCCESS;
  else
    return call();
}

// Queues a copy to or from this range of the card's memory.
CUresult queue(CUstream stream, CUdeviceptr address, size_t bytes,
               std::function<void(void*)> work) {
  return in_context([&] {
    if (!is_allocated(address, bytes)) return CUDA_ERROR_INVALID_VALUE;
    stream->queue.push_back([=] {
      if (!is_allocated(address, bytes)) std::abort();  // it was freed in the meantime
      work(reinterpret_cast<void*>(address));
    });
    return CUDA_SUCCESS;
  });
}

}  // namespace

// ---- The driver's functions.

CUresult cuInit(unsigned) {
  return setting("STAND_IN_CARDS", 2) ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}
CUresult cuDriverGetVersion(int* version) { return *version = 12090, CUDA_SUCCESS; }
CUresult cuGetErrorName(CUresult, const char** name) {
  return *name = nullptr, CUDA_ERROR_INVALID_VALUE;
}
CUresult cuDeviceGetCount(int* count) {
  return *count = setting("STAND_IN_CARDS", 2), CUDA_SUCCESS;
}
CUresult cuDeviceGet(CUdevice* device, int index) { return *device = index, CUDA_SUCCESS; }
CUresult cuDeviceGetName(char* name, int size, CUdevice) {
  return std::strncpy(name, "Stand-in", size), CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice) {
  const int architecture = setting("STAND_IN_ARCHITECTURE", 90);
  const bool is_major = attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR;
  *value = is_major ? architecture / 10 : architecture % 10;
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  const std::lock_guard lock(mutex);
  stand_in_last_card = device;
  ++(*context = contexts + device)->references;
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
  const std::lock_guard lock(mutex);
  --contexts[device].references;
  return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context) { return current.push_back(context), CUDA_SUCCESS; }

CUresult cuCtxPopCurrent(CUcontext* context) {
  return in_context([&] { *context = current.back(), current.pop_back(); });
}

CUresult cuMemGetInfo(size_t* free, size_t* total) {
  return in_context([&] { *total = (*free = free_bytes()) + stand_in_allocated_bytes; });
}

CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
  return in_context([&] {
    if (!bytes) return CUDA_ERROR_INVALID_VALUE;
    if (bytes > free_bytes()) return CUDA_ERROR_OUT_OF_MEMORY;
    const size_t mapped = pages_for(bytes);
    void* start = mmap(nullptr, mapped + kPage, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    std::memset(start, 0xFF, mapped);
    mprotect(start, mapped + kPage, PROT_NONE);
    *address = reinterpret_cast<CUdeviceptr>(start) + (mapped - bytes) / 16 * 16;
    stand_in_allocated_bytes += allocations[*address] = bytes;
    return CUDA_SUCCESS;
  });
}

CUresult cuMemFree(CUdeviceptr address) {
  return in_context([&] {
    const size_t bytes = allocations.at(address);
    munmap(first_page(address), pages_for(bytes) + kPage);
    stand_in_allocated_bytes -= bytes;
    allocations.erase(address);
  });
}

CUresult cuMemAllocHost(void** data, size_t bytes) {
  return in_context([&] { std::memset(*data = std::malloc(bytes), 0xFF, bytes); });
}

CUresult cuMemFreeHost(void* data) {
  return in_context([&] { std::free(data); });
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t bytes, CUstream stream) {
  return queue(stream, to, bytes, [=](void* card) {
    std::memcpy(card, from, bytes);
    stand_in_uploaded_bytes += bytes;
  });
}

CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t bytes, CUstream stream) {
  return queue(stream, from, bytes, [=](void* card) { std::memcpy(to, card, bytes); });
}

CUresult cuMemsetD8Async(CUdeviceptr start, unsigned char byte, size_t bytes, CUstream stream) {
  return queue(stream, start, bytes, [=](void* card) { std::memset(card, byte, bytes); });
}

CUresult cuStreamCreate(CUstream* stream, unsigned) {
  return in_context([&] { *stream = new CUstream_st; });
}

CUresult cuStreamDestroy(CUstream stream) {
  return in_context([&] { delete stream; });
}

CUresult cuStreamSynchronize(CUstream stream) {
  return in_context([&] {
    protect_all(PROT_READ | PROT_WRITE);
    for (const auto& work : stream->queue) work();
    protect_all(PROT_NONE);
    stream->queue.clear();
  });
}

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  return in_context([&] {
    const std::string text = static_cast<const char*>(image), start = "-arch=sm_";
    if (text.compare(0, start.size(), start)) return CUDA_ERROR_INVALID_IMAGE;
    const int built = std::stoi(text.substr(start.size(), 4)),
              own = setting("STAND_IN_ARCHITECTURE", 90);
    if (built / 10 != own / 10 || built > own) return CUDA_ERROR_NO_BINARY_FOR_GPU;
    uncompiled.push_back(*module = new CUmod_st{text.substr(text.find('\n')), {}});
    return CUDA_SUCCESS;
  });
}

CUresult cuModuleUnload(CUmodule module) {
  return in_context([&] {
    std::erase(uncompiled, module);
    delete module;
  });
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  return in_context([&] {
    if (module->source.find(std::string(name) + "(") == std::string::npos)
      return CUDA_ERROR_NOT_FOUND;
    *function = &module->functions[name];
    return CUDA_SUCCESS;
  });
}

CUresult cuLaunchKernel(CUfunction function, unsigned blocks, unsigned blocks_y, unsigned blocks_z,
                        unsigned threads, unsigned threads_y, unsigned threads_z, unsigned shared,
                        CUstream stream, void** parameters, void** extra) {
  return in_context([&] {
    if (!blocks || !threads || threads % 32 || threads > 1024 || shared || extra ||
        blocks_y * blocks_z * threads_y * threads_z != 1)
      return CUDA_ERROR_INVALID_VALUE;
    if (!function->entry.call) compile_modules();
    const shim::Entry entry = function->entry;
    std::vector<long long> values(entry.parameter_count);
    for (size_t k = 0; k < values.size(); ++k)
      std::memcpy(&values[k], parameters[k], entry.parameter_sizes[k]);
    ++stand_in_launches;
    stream->queue.push_back([=]() mutable {
      std::vector<void*> pointers;
      for (long long& value : values) pointers.push_back(&value);
      shim::run(entry, pointers.data(), blocks, threads);
    });
    return CUDA_SUCCESS;
  });
}
