// What the pair style asks of the Python package: a runtime file for a model in another form, and
// the kernels for a GPU. Rank 0 runs grace_utils and sends the result around, so the other ranks
// need neither Python nor its files. grace_utils keeps both in its cache.
#include <spawn.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <iterator>

#include "comm.h"
#include "error.h"
#include "pair_grace.h"

// `grace_lammps build` names its own grace_utils, which is tried first. A batch job may have none
// on PATH, or that of upstream GRACE.
#ifndef GRACE_UTILS
#define GRACE_UTILS "grace_utils"
#endif

extern char** environ;

namespace LAMMPS_NS {
namespace {

// Copies what a program writes into a pipe to stderr. Returns its error message, if it has one.
std::string pass_on(int pipe) {
  std::string text;
  char piece[4096];
  for (ssize_t count; (count = read(pipe, piece, sizeof piece)) > 0 || (count && errno == EINTR);) {
    if (count < 0) continue;
    std::fwrite(piece, 1, count, stderr);
    text.append(piece, count);
  }
  const size_t start = ("\n" + text).rfind("\nerror: ");
  return start == std::string::npos ? "" : utils::trim(text.substr(start + 7));
}

// Runs grace_utils without a shell. Returns what went wrong, or an empty text.
std::string run_grace_utils(std::vector<std::string> words) {
  words.insert(words.begin(), "grace_utils");
  std::vector<char*> arguments;
  for (std::string& word : words) arguments.push_back(&word[0]);
  arguments.push_back(nullptr);
  int ends[2];
  if (pipe(ends)) return std::string(std::strerror(errno)) + ".";
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDERR_FILENO);
  for (const int end : ends) posix_spawn_file_actions_addclose(&actions, end);

  pid_t child = 0;
  int code = posix_spawnp(&child, GRACE_UTILS, &actions, nullptr, arguments.data(), environ);
  if (code)
    code = posix_spawnp(&child, "grace_utils", &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);
  const std::string message = pass_on(ends[0]);
  close(ends[0]);
  if (code)
    return std::string("grace_utils cannot be started (") + std::strerror(code) +
           "). Activate the Python environment of tensorpotential.";
  int status = 0;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) continue;
  return status == 0 ? "" : message.empty() ? "grace_utils has failed, as it says above." : message;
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

// A temporary folder for the files that go to and come from grace_utils.
class Scratch {
 public:
  Scratch() {
    const char* parent = std::getenv("TMPDIR");
    folder_ = std::string(parent && *parent ? parent : "/tmp") + "/grace-XXXXXX";
    exists_ = mkdtemp(&folder_[0]);
  }
  Scratch(const Scratch&) = delete;
  ~Scratch() {
    for (const std::string& file : files_) unlink(file.c_str());
    rmdir(folder_.c_str());
  }

  std::string file(const std::string& name) {
    files_.push_back(folder_ + "/" + name);
    return files_.back();
  }

  // Runs `grace_utils -p model export`, and reads what it has written. Returns what went wrong.
  std::string run_export(const std::string& model, const std::string& name,
                         std::vector<std::string> options, std::string& content) {
    if (!exists_) return "there is no room in " + folder_ + ". Set TMPDIR to another folder.";
    const std::string output = file(name);
    options.insert(options.begin(),
                   {"--potential=" + model, "export", "--saved-model-name=" + output});
    const std::string problem = run_grace_utils(options);
    std::ifstream stream(output, std::ios::binary);
    content.assign(std::istreambuf_iterator<char>(stream), {});
    return problem;
  }

 private:
  std::string folder_;
  bool exists_;
  std::vector<std::string> files_;
};

bool ends_in(const std::string& path, const std::string& end) {
  return path.size() >= end.size() && path.substr(path.size() - end.size()) == end;
}

bool has_kind(const std::string& path, mode_t kind) {
  struct stat status;
  return stat(path.c_str(), &status) == 0 && (status.st_mode & S_IFMT) == kind;
}

// Judged by its ending, or else by its first bytes.
bool is_runtime_file(const std::string& path) {
  if (ends_in(path, ".grace")) return !has_kind(path, S_IFDIR);
  const std::string mark = "{\"__metadata__\":{\"grace_format\"";
  std::string start(8 + mark.size(), '\0');
  std::ifstream(path, std::ios::binary).read(&start[0], start.size());
  return ends_in(start, mark);
}

}  // namespace

// Sets `converted_`, unless path_ is a runtime file. `active_set` may be empty.
void PairGRACE::convert_model(const std::string& active_set) {
  std::string problem;
  converted_.clear();
  if (comm->me == 0 && (ends_in(path_, ".npz") || ends_in(path_, ".onnx"))) {
    problem = path_ +
              " is an export that it cannot read. Name the model that it comes from: a fit's "
              "folder, a SavedModel, or a foundation model.";
  } else if (comm->me == 0 && is_runtime_file(path_)) {
    if (!active_set.empty())
      problem = "a runtime file holds its own active set. Export that with --active-set " +
                active_set + ", and name only it in pair_coeff.";
  } else if (comm->me == 0) {
    std::vector<std::string> options = {"--format=native", "--cached", "--elements"};
    const std::set<std::string> sorted(elements, elements + nelements);
    options.insert(options.end(), sorted.begin(), sorted.end());
    if (!active_set.empty()) options.push_back("--active-set=" + active_set);
    problem = Scratch().run_export(path_, "model.grace", options, converted_);
    const std::string kind =
        has_kind(path_, S_IFREG) ? ": it is another kind of file than a runtime file, and" : "";
    if (!problem.empty()) problem = path_ + kind + " cannot be converted: " + problem;
  }
  broadcast(problem, world);
  if (!problem.empty()) error->all(FLERR, "Pair style grace: " + problem);
  broadcast(converted_, world);
}

// The content of a kernel file for these cards, such as 90 for sm_90.
std::string PairGRACE::make_kernels(const std::set<int>& architectures) {
  std::string content, problem;
  if (comm->me == 0) {
    Scratch scratch;
    const std::string model = converted_.empty() ? path_ : scratch.file("model.grace");
    if (!converted_.empty()) std::ofstream(model, std::ios::binary) << converted_;
    std::vector<std::string> options = {"--format=cuda"};
    if (precision_ != GRACE_PRECISION_OF_FILE)
      options.push_back("--precision=float" + std::to_string(precision_));
    options.push_back("--arch");
    for (const int each : architectures) options.push_back("sm_" + std::to_string(each));
    problem = scratch.run_export(model, "model.kernels", options, content);
  }
  broadcast(problem, world);
  if (!problem.empty())
    error->all(FLERR,
               "Pair style grace has no kernels for the GPU: " + problem +
                   " You can also make them with 'grace_utils export --format cuda' and add the "
                   "keyword 'kernels FILE'.");
  broadcast(content, world);
  return content;
}

}  // namespace LAMMPS_NS
