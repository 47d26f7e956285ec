#include "fit.h"

#include <algorithm>
#include <atomic>

namespace grace {
namespace {

// Fewer numbers than this are copied sooner than other threads can be woken.
constexpr size_t kNumbersPerThread = 20000;

int threads_for(size_t numbers, const ThreadPool& pool) {
  return static_cast<int>(std::clamp<size_t>(numbers / kNumbersPerThread, 1, pool.size()));
}

}  // namespace

Fit::Fit(std::string_view bytes, bool use_double, int threads)
    : budget_(bytes.size()),
      program_(TensorFile(bytes, budget_), Purpose::Fit),
      weights_(choose_instruction_set(), use_double, budget_),
      pool_(threads, std::make_shared<Interruption>()),
      runner_(program_, pool_, true) {
  for (const int number : program_.operands) {
    Node& node = program_.nodes[number];
    node.value = operands_.emplace_back(std::make_shared<Tensor<double>>(*node.value));
    operand_starts_.push_back(operand_starts_.back() + node.value->values.size());
  }
  plans_ = Plans(variants_of(program_, weights_), weights_, program_.energy, true);
}

void Fit::set_operands(const double* values) {
  for (size_t k = 0; k < operands_.size(); ++k)
    std::copy(values + operand_starts_[k], values + operand_starts_[k + 1],
              operands_[k]->values.begin());
  const auto& packers = weights_.packers_of_operands();
  std::atomic<size_t> next{0};
  pool_.run(threads_for(operand_size(), pool_), [&](int) {
    for (size_t k; (k = next++) < packers.size();) packers[k]();
  });
}

void Fit::forward(const BondList& bonds, const int32_t* species, grace_results& results) {
  job_.reset();
  const auto atoms = static_cast<int64_t>(bonds.starts.size() - 1);
  const auto is_below = [](int32_t index, int64_t limit) { return index >= 0 && index < limit; };
  for (int64_t atom = 0; atom < atoms; ++atom)
    if (!is_below(species[atom], program_.element_count()))
      throw Error(GRACE_BAD_ARGUMENT, "a species is no index of the model's elements.");
  for (const BondList::Bond& bond : bonds.bonds)
    if (!is_below(bond.neighbor, atoms))
      throw Error(GRACE_BAD_ARGUMENT, "a bond ends at an index that is no atom's.");

  system_ = {atoms, nullptr, species, &bonds};
  const Job job = runner_.begin(system_, plans_, kVirialEnd, nullptr);
  runner_.run_stages(job, 0, plans_.plain.stages_before_loss);
  runner_.collect_results(job, results);
  job_.emplace(job);
}

void Fit::backward(const double* by_energies, const LossSlopes& slopes) {
  if (!job_) throw Error(GRACE_BAD_ARGUMENT, "a backward pass must follow a forward pass.");
  Job job = *job_;
  job_.reset();
  job.weights = by_energies;
  job.loss = &slopes;
  runner_.run_stages(job, plans_.plain.stages_before_loss, plans_.plain.stages.size());
}

void Fit::take_gradient(double* gradient) {
  std::fill_n(gradient, operand_size(), 0.0);
  const size_t threads = threads_for(operand_size(), pool_);
  pool_.run(static_cast<int>(threads), [&](size_t thread) {
    for (const WeightGradient& part : plans_.plain.weight_gradients) {
      const size_t first = part.rows * thread / threads, last = part.rows * (thread + 1) / threads;
      if (part.is_double)
        take_rows<double>(part, first, last, gradient + operand_starts_[part.operand]);
      else
        take_rows<float>(part, first, last, gradient + operand_starts_[part.operand]);
    }
  });
}

// The workers' sums are added in a fixed order, so that the bits do not depend on timing.
template <class T>
void Fit::take_rows(const WeightGradient& part, size_t first, size_t last, double* gradient) {
  for (const Worker& worker : runner_.workers()) {
    if (!worker.weight_gradients.data()) continue;  // it has had no atoms yet
    T* const sums = reinterpret_cast<T*>(worker.weight_gradients.data() + part.offset);
    for (size_t row = first; row < last; ++row)
      for (size_t k = 0; k < part.channels; ++k)
        gradient[row * part.channels + k] += sums[row * part.width + k];
    std::fill(sums + first * part.width, sums + last * part.width, T{});
  }
}

}  // namespace grace
