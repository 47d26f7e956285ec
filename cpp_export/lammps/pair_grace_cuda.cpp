// The keyword `device cuda`: which card a rank uses, and where its kernels come from.
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <fstream>
#include <iterator>

#include "comm.h"
#include "error.h"
#include "pair_grace.h"
#include "universe.h"

extern char** environ;

namespace LAMMPS_NS {
namespace {

// Runs a program without a shell. Returns what went wrong, or an empty text.
std::string run_program(std::vector<std::string> words) {
  std::vector<char*> arguments;
  for (std::string& word : words) arguments.push_back(word.data());
  arguments.push_back(nullptr);
  pid_t child = 0;
  if (const int code =
          posix_spawnp(&child, arguments[0], nullptr, nullptr, arguments.data(), environ))
    return words[0] + " cannot be started (" + std::strerror(code) + ")";
  int status = 0;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) continue;
  return status == 0 ? "" : words[0] + " has failed, as it says above";
}

// Gives all ranks the text of rank 0. MPI counts in int, so a long text goes in pieces.
void broadcast(std::string& text, MPI_Comm world) {
  constexpr size_t kPiece = 1 << 30;
  size_t size = text.size();
  MPI_Bcast(&size, sizeof size, MPI_CHAR, 0, world);
  text.resize(size);
  for (size_t first = 0; first < size; first += kPiece)
    MPI_Bcast(&text[first], static_cast<int>(std::min(kPiece, size - first)), MPI_CHAR, 0, world);
}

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

// Rank 0 has grace_utils compile the kernels for the cards of all ranks, and sends them around.
// grace_utils keeps them in its cache, so only the first run of a model has to wait.
std::string PairGRACE::make_kernels(int architecture) {
  const std::vector<int> of_ranks = from_all_ranks(architecture, *comm, world);
  std::string content, problem;
  if (comm->me == 0) {
    const char* parent = std::getenv("TMPDIR");
    std::string folder = std::string(parent && *parent ? parent : "/tmp") + "/grace-XXXXXX";
    if (!mkdtemp(folder.data())) problem = "there is no room for them in " + folder;
    const std::string file = folder + "/model.kernels";
    std::vector<std::string> command = {"grace_utils", "--potential=" + path_, "export",
                                        "--format=cuda", "--saved-model-name=" + file};
    if (precision_ != GRACE_PRECISION_OF_FILE)
      command.push_back("--precision=float" + std::to_string(precision_));
    command.push_back("--arch");
    for (const int each : std::set<int>(of_ranks.begin(), of_ranks.end()))
      command.push_back("sm_" + std::to_string(each));
    if (problem.empty()) problem = run_program(command);
    std::ifstream stream(file, std::ios::binary);
    content.assign(std::istreambuf_iterator<char>(stream), {});
    unlink(file.c_str());
    rmdir(folder.c_str());
  }
  broadcast(problem, world);
  if (!problem.empty())
    error->all(FLERR, "Pair style grace has no kernels for the GPU: " + problem +
                          ". Activate the Python environment of tensorpotential, or make them with "
                          "'grace_utils export --format cuda' and add the keyword 'kernels FILE'.");
  broadcast(content, world);
  return content;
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
  const std::string made = kernels_.empty() ? make_kernels(card.architecture) : "";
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
