// The C functions through which tensorpotential/training/trainers/native drives a Fit. They are not
// in grace.h, because they are private to the package and may change with any release.
#include "cpu/fit.h"
#include "guarded.h"
#include "input_limits.h"

using grace::guarded;
using grace::require;

struct grace_fit : grace::Fit {
  using Fit::Fit;
  grace::BondList bonds;
  std::vector<int32_t> species;
};

extern "C" {

GRACE_API grace_status grace_fit_create(const char* bytes, size_t size, int precision, int threads,
                                        size_t operand_size, grace_fit** fit) {
  return guarded([&] {
    require(threads > 0 && threads <= grace::kMaxThreads, "threads must be from 1 to 1024.");
    auto made = std::make_unique<grace_fit>(std::string_view(bytes, size),
                                            precision == GRACE_FLOAT64, threads);
    require(made->operand_size() == operand_size, "the operands have another size.");
    *fit = made.release();
  });
}

GRACE_API void grace_fit_free(grace_fit* fit) { delete fit; }

GRACE_API grace_status grace_fit_set_operands(grace_fit* fit, const double* values) {
  return guarded([&] { fit->set_operands(values); });
}

// The bonds are grouped by centre, and atom k has bond_counts[k] of them. It is faster if an atom's
// bonds are sorted by the element of the neighbour.
GRACE_API grace_status grace_fit_forward(grace_fit* fit, int64_t atom_count, const int32_t* species,
                                         const int64_t* bond_counts, const int32_t* neighbors,
                                         const double* vectors, grace_results* results) {
  return guarded([&] {
    fit->species.assign(species, species + atom_count);
    std::vector<size_t>& starts = fit->bonds.starts;
    starts.assign(1, 0);
    for (int64_t atom = 0; atom < atom_count; ++atom)
      starts.push_back(starts.back() + bond_counts[atom]);
    fit->bonds.bonds.resize(starts.back());
    for (size_t k = 0; k < starts.back(); ++k)
      fit->bonds.bonds[k] = {{vectors[3 * k], vectors[3 * k + 1], vectors[3 * k + 2]},
                             neighbors[k]};
    fit->forward(fit->bonds, fit->species.data(), *results);
  });
}

GRACE_API grace_status grace_fit_backward(grace_fit* fit, const double* by_energies,
                                          const double* by_forces, const double* by_strains) {
  return guarded([&] { fit->backward(by_energies, {by_forces, by_strains}); });
}

GRACE_API grace_status grace_fit_take_gradient(grace_fit* fit, double* gradient) {
  return guarded([&] { fit->take_gradient(gradient); });
}
}
