// The keyword `device cuda`: which card a rank uses, and where its kernels come from.
#include <unistd.h>

#include <algorithm>

#include "comm.h"
#include "error.h"
#include "pair_grace.h"
#include "universe.h"

namespace LAMMPS_NS {
namespace {

// Gives all ranks each rank's number, which must not be negative.
std::vector<int> from_all_ranks(int number, const Comm& comm, MPI_Comm world) {
  std::vector<int> own(comm.nprocs), all(comm.nprocs);
  own[comm.me] = number;
  MPI_Allreduce(own.data(), all.data(), comm.nprocs, MPI_INT, MPI_MAX, world);
  return all;
}

}  // namespace

// The ranks of a node take its cards in turn. Partitions do not all come here at the same time, so
// each counts on from the number of its first rank.
int PairGRACE::choose_card() {
  char name[256] = "";
  gethostname(name, sizeof name - 1);
  const int node = static_cast<int>(std::hash<std::string>()(name) & INT32_MAX);
  const std::vector<int> nodes = from_all_ranks(node, *comm, world);
  const int on_node = std::count(nodes.begin(), nodes.end(), node);
  const int before = std::count(nodes.begin(), nodes.begin() + comm->me, node);
  int cards = 0;
  require_success(grace_cuda_card_count(&cards));
  if (card_ != kCardByRank) return card_;
  if (on_node > cards && cards > 1 && comm->me == 0)  // a single one may be each rank's own
    error->warning(FLERR, "Pair style grace: " + std::to_string(on_node) + " ranks share " +
                              std::to_string(cards) + " cards. One rank for each card is faster.");
  return (before + universe->me - comm->me) % std::max(cards, 1);
}

// Gives each precision a workspace on this rank's card.
void PairGRACE::move_to_card() {
  if (allows_exclusions_ && comm->me == 0)
    utils::logmesg(lmp,
                   "GRACE: allow_exclusions needs LAMMPS's neighbour list, which is copied to the "
                   "GPU on each step\n");
  const int index = choose_card();
  grace_cuda_card card{};
  card.size = sizeof card;
  require_success(grace_cuda_describe_card(index, &card));
  const std::vector<int> of_ranks = from_all_ranks(card.architecture, *comm, world);
  const std::string made = kernels_.empty() ? make_kernels({of_ranks.begin(), of_ranks.end()}) : "";
  for (Loaded* loaded : {&usual_, &float64_}) {
    if (!loaded->model) continue;
    grace_model* moved = nullptr;
    const grace_status status =
        kernels_.empty()
            ? grace_model_on_cuda_bytes(loaded->model.get(), index, made.data(), made.size(),
                                        &moved)
            : grace_model_on_cuda(loaded->model.get(), index, kernels_.c_str(), &moved);
    const Model owner{moved, grace_model_free};  // its workspace keeps it alive
    require_success(status);
    loaded->on_gpu = make_workspace(moved);
  }
  if (comm->me == 0)
    utils::logmesg(lmp, "GRACE: rank 0 uses card " + std::to_string(index) + ", " + card.name +
                            ", which agrees with the CPU\n");
}

}  // namespace LAMMPS_NS
