#include "card.h"

#include <algorithm>
#include <climits>

#include "error.h"

namespace grace::cuda {
namespace {

int device_of(int index) {
  const int count = card_count();
  if (index < 0 || index >= count)
    throw Error(GRACE_BAD_ARGUMENT, "there is no card " + std::to_string(index) + ". CUDA sees " +
                                        std::to_string(count) + ", and counts from 0.");
  int device = 0;
  check(driver().cuDeviceGet(&device, index), "find the card");
  return device;
}

std::string taking(size_t bytes, const char* what) {
  return "allocate " + std::to_string((bytes >> 20) + 1) + " MiB" + what;
}

}  // namespace

int card_count() {
  int count = 0;
  check(driver().cuDeviceGetCount(&count), "count the cards");
  return count;
}

grace_cuda_card describe_card(int index) {
  const int device = device_of(index);
  const char* const action = "describe the card";
  grace_cuda_card card{};
  int major = 0, minor = 0;
  check(driver().cuDeviceGetAttribute(&major, kMajorVersionAttribute, device), action);
  check(driver().cuDeviceGetAttribute(&minor, kMinorVersionAttribute, device), action);
  check(driver().cuDeviceGetName(card.name, sizeof card.name - 1, device), action);
  check(driver().cuDriverGetVersion(&card.driver_version), action);
  card.architecture = 10 * major + minor;
  return card;
}

Card::Card(int index) : description(describe_card(index)), device_(device_of(index)) {
  check(driver().cuDevicePrimaryCtxRetain(&context_, device_), "open the card");
}

Card::~Card() {
  if (!is_forked_child()) driver().cuDevicePrimaryCtxRelease_v2(device_);
}

Card::Current::Current(const Card& card) {
  check(driver().cuCtxPushCurrent_v2(card.context_), "select the card");
}

Card::Current::~Current() {
  Handle popped;
  driver().cuCtxPopCurrent_v2(&popped);
}

size_t Card::free_bytes() const {
  size_t free = 0, total = 0;
  check(driver().cuMemGetInfo_v2(&free, &total), "ask for the free memory");
  return free;
}

void Memory::reserve(size_t bytes, bool exactly) {
  if (address_ && bytes <= size_) return;
  const size_t size = std::max<size_t>(bytes + (exactly || !address_ ? 0 : bytes / 8), 16);
  free();
  Address address = 0;
  check(driver().cuMemAlloc_v2(&address, size), taking(size, "").c_str());
  address_ = address;
  size_ = size;
}

void Memory::free() {
  if (address_) card_.release([&](const Driver& cuda) { cuda.cuMemFree_v2(address_); });
  address_ = size_ = 0;
}

void PinnedMemory::grow(size_t bytes) {
  if (data_ && bytes <= size_) return;
  const size_t size = std::max<size_t>(bytes + (data_ ? bytes / 8 : 0), 16);
  free();
  void* data = nullptr;
  const Result result = driver().cuMemAllocHost_v2(&data, size);
  if (result == kOutOfMemory) throw std::bad_alloc();  // it is the host's memory
  check(result, taking(size, " on the host").c_str());
  data_ = data;
  size_ = size;
}

void PinnedMemory::free() {
  if (data_) card_.release([&](const Driver& cuda) { cuda.cuMemFreeHost(data_); });
  data_ = nullptr;
}

Stream::Stream(const Card& card) : card_(card) {
  const Card::Current current(card);
  check(driver().cuStreamCreate(&handle_, kNonBlockingStream), "create a stream");
}

Stream::~Stream() {
  card_.release([&](const Driver& cuda) { cuda.cuStreamDestroy_v2(handle_); });
}

void Stream::upload(Address to, const void* from, size_t bytes) {
  if (bytes) check(driver().cuMemcpyHtoDAsync_v2(to, from, bytes, handle_), "copy to the card");
}

void Stream::download(void* to, Address from, size_t bytes) {
  if (bytes) check(driver().cuMemcpyDtoHAsync_v2(to, from, bytes, handle_), "copy from the card");
}

void Stream::zero(Address start, size_t bytes) {
  if (bytes) check(driver().cuMemsetD8Async(start, 0, bytes, handle_), "clear memory");
}

void Stream::wait() { check(driver().cuStreamSynchronize(handle_), "run the kernels"); }

void Stream::abandon() noexcept {
  card_.release([&](const Driver& cuda) { cuda.cuStreamSynchronize(handle_); });
}

void Stream::store(Memory& to, const void* from, size_t bytes) {
  to.reserve(bytes);
  upload(to.address(), from, bytes);
  wait();
}

void Stream::launch_with(Handle kernel, size_t blocks, unsigned threads, void** parameters) {
  if (blocks > INT_MAX) check(kOutOfMemory, "launch a kernel for so many atoms");
  if (blocks)
    check(driver().cuLaunchKernel(kernel, static_cast<unsigned>(blocks), 1, 1, threads, 1, 1, 0,
                                  handle_, parameters, nullptr),
          "launch a kernel");
}

Module::Module(const Card& card, std::string_view cubin) : card_(card), cubin_(cubin) {
  check(driver().cuModuleLoadData(&handle_, cubin_.c_str()),
        "load the kernels, which must come from an NVRTC that is not newer than the driver");
}

Module::~Module() {
  card_.release([&](const Driver& cuda) { cuda.cuModuleUnload(handle_); });
}

Handle Module::kernel(const std::string& name) const {
  Handle function = nullptr;
  check(driver().cuModuleGetFunction(&function, handle_, name.c_str()), "find a kernel");
  return function;
}

}  // namespace grace::cuda
