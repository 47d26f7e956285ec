// The gradient of a loss by a model's weights, on the CPU.
//
// The program comes from tensorpotential/training/trainers/native. Its first stages give energies
// and forces. The caller then computes the loss's derivatives by those, and the remaining stages
// carry them back to the operands: the arrays that atoms and bonds read in place of the weights.
#pragma once

#include <optional>
#include <string_view>

#include "runner.h"
#include "weight_store.h"

namespace grace {

class Fit {
 public:
  Fit(std::string_view bytes, bool use_double, int threads);

  // The numbers of all operands together, which is the size of the two arrays below.
  size_t operand_size() const { return operand_starts_.back(); }
  void set_operands(const double* values);

  // Evaluates these structures. `bonds` and `species` must stay as they are until backward().
  void forward(const BondList& bonds, const int32_t* species, grace_results& results);

  // Adds the gradient for the structures of the last forward() to the sums of the threads.
  void backward(const double* by_energies, const LossSlopes& slopes);

  // Writes the gradient that has been summed since the last such call, and starts again from zero.
  void take_gradient(double* gradient);

 private:
  template <class T>
  void take_rows(const WeightGradient& part, size_t first, size_t last, double* gradient);

  LoadBudget budget_;
  Program program_;
  std::vector<std::shared_ptr<Tensor<double>>> operands_;
  std::vector<size_t> operand_starts_{0};
  WeightStore weights_;
  Plans plans_;
  ThreadPool pool_;
  Runner runner_;
  System system_{};
  std::optional<Job> job_;  // between forward() and backward()
};

}  // namespace grace
