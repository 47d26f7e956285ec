#include "sums.h"

namespace grace {

void ParcelSums::clear(size_t stored_arrays) {
  atoms.clear();
  forces.clear();
  if (scattered.size() < stored_arrays) scattered.resize(stored_arrays);
  moments.resize(3 * scattered.size());
  for (auto* arrays : {&scattered, &moments})
    for (AlignedBytes& array : *arrays) array.clear();
  virial = {};
  shortest = {};
  unseen = {};
}

void ParcelQueue::begin(size_t lead, AddUp add_up) {
  finished_.clear();
  add_up_ = std::move(add_up);
  lead_ = lead;
  next_ = 0;
  is_adding_ = is_abandoned_ = false;
}

ParcelQueue::Sums ParcelQueue::start(size_t parcel) {
  std::unique_lock lock(mutex_);
  has_advanced_.wait(lock, [&] { return is_abandoned_ || parcel < next_ + lead_; });
  if (is_abandoned_) return nullptr;
  if (spare_.empty()) return std::make_unique<ParcelSums>();
  Sums sums = std::move(spare_.back());
  spare_.pop_back();
  return sums;
}

void ParcelQueue::finish(size_t parcel, Sums sums) {
  std::unique_lock lock(mutex_);
  finished_[parcel] = std::move(sums);
  if (is_adding_) return;
  is_adding_ = true;
  while (auto entry = finished_.extract(next_)) {
    lock.unlock();
    add_up_(*entry.mapped());
    lock.lock();
    spare_.push_back(std::move(entry.mapped()));
    ++next_;
    has_advanced_.notify_all();
  }
  is_adding_ = false;
}

void ParcelQueue::abandon() {
  const std::lock_guard lock(mutex_);
  is_abandoned_ = true;
  has_advanced_.notify_all();
}

}  // namespace grace
