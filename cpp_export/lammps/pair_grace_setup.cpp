// The commands pair_style and pair_coeff: their keywords, and loading the model.
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <initializer_list>

#include "atom.h"
#include "comm.h"
#include "compute.h"
#include "error.h"
#include "fix.h"
#include "force.h"
#include "memory.h"
#include "modify.h"
#include "neighbor.h"
#include "pair_grace.h"
#include "update.h"

namespace LAMMPS_NS {
namespace {

bool is_among(const std::string& word, std::initializer_list<const char*> words) {
  return std::find(words.begin(), words.end(), word) != words.end();
}

// The file of this name, here or in LAMMPS_POTENTIALS, or else the name itself.
std::string find_file(const std::string& name) {
  const std::string found = utils::get_potential_file_path(name);
  return found.empty() ? name : found;
}

}  // namespace

PairGRACE::PairGRACE(LAMMPS* lmp, int precision)
    : Pair(lmp), default_precision_(precision), precision_(precision) {
  single_enable = 0;
  restartinfo = 0;
  one_coeff = 1;
  manybody_flag = 1;
  no_virial_fdotr_compute = 1;
  centroidstressflag = CENTROID_AVAIL;
  comm_forward = comm_reverse = kSliceDoubles;
}

PairGRACE::~PairGRACE() {
  memory->destroy(setflag);
  memory->destroy(cutsq);
  memory->destroy(scale_);
}

void PairGRACE::check_units() {
  if (std::strcmp(update->unit_style, "metal") != 0)
    error->all(FLERR, "Pair style grace works in eV and Angstrom. Use 'units metal'.");
}

void PairGRACE::settings(int narg, char** arg) {
  check_units();
  precision_ = default_precision_;
  threads_ = 1;
  card_ = kNoCard;
  kernels_.clear();
  always_forces_ = needs_grades_ = allows_exclusions_ = false;
  for (int k = 0; k < narg; ++k) {
    const std::string keyword = arg[k];
    const auto value = [&]() -> std::string {
      if (++k == narg) error->all(FLERR, "Pair style grace: " + keyword + " needs a value.");
      return arg[k];
    };
    if (keyword == "precision") {
      const std::string name = value();
      precision_ = is_among(name, {"float32", "fp32", "single"}) ? GRACE_FLOAT32 : GRACE_FLOAT64;
      if (precision_ == GRACE_FLOAT64 && !is_among(name, {"float64", "fp64", "double"}))
        error->all(FLERR, "Pair style grace: the precision cannot be " + name +
                              ". Use float32 or float64.");
    } else if (keyword == "threads") {
      threads_ = utils::inumeric(FLERR, value(), false, lmp);
      if (threads_ < 1 || threads_ > 1024)
        error->all(FLERR, "Pair style grace: threads must be from 1 to 1024.");
    } else if (keyword == "device") {
      read_device(value());
    } else if (keyword == "kernels") {
      kernels_ = find_file(value());
    } else if (keyword == "debug_no_energy_only_calc") {
      always_forces_ = true;
    } else if (is_among(keyword,
                        {"padding", "reduce_padding", "max_number_of_reduction", "chunksize"})) {
      utils::numeric(FLERR, value(), false, lmp);  // nothing is padded here
    } else if (keyword == "allow_exclusions") {
      allows_exclusions_ = true;
    } else if (keyword == "extrapolation") {
      needs_grades_ = true;
    } else if (is_among(keyword, {"kappa", "kappa_norm", "kappa_group", "bias_virial"})) {
      error->all(FLERR, "Pair style grace has no bias towards high grades. Remove the keyword " +
                            keyword +
                            ", and find such structures by hot MD with 'fix pair ... gamma 1'.");
    } else if (!is_among(keyword, {"pad_verbose", "pair_forces", "no_pair_forces", "dense"})) {
      error->all(FLERR, "Pair style grace: unknown keyword " + keyword +
                            ". Use precision, threads or device; the model goes into pair_coeff.");
    }
  }
  if (!kernels_.empty() && card_ == kNoCard)
    error->all(FLERR, "Pair style grace: the keyword kernels needs 'device cuda'.");
  if (usual_.model) load_model();  // LAMMPS keeps the coefficients when a style is named again
}

void PairGRACE::read_device(const std::string& name) {
  if (name == "cpu" || name == "cuda")
    card_ = name == "cpu" ? kNoCard : kCardByRank;
  else if (utils::strmatch(name, "^cuda:\\d\\d?$"))
    card_ = std::stoi(name.substr(5));
  else
    error->all(FLERR, "Pair style grace: the device cannot be " + name +
                          ". Use cpu, cuda, or a card such as cuda:1.");
}

void PairGRACE::coeff(int narg, char** arg) {
  const int types = atom->ntypes;
  const bool has_active_set = narg > 3 && utils::strmatch(arg[3], "\\.asi$");
  if (narg > 2 && utils::has_utf8(arg[2]) && access(find_file(arg[2]).c_str(), F_OK) != 0)
    error->all(FLERR,
               "Pair style grace cannot find its model. LAMMPS garbles accents in an input file: "
               "rename the file, or pass its path with 'lmp -var model PATH' and write ${model}.");
  if (narg != 3 + has_active_set + types)
    error->all(FLERR,
               "Pair style grace: write 'pair_coeff * * model.grace', and then an element or NULL "
               "for each of the " +
                   std::to_string(types) + " atom types.");
  if (!allocated) {
    memory->create(setflag, types + 1, types + 1, "pair:setflag");
    memory->create(cutsq, types + 1, types + 1, "pair:cutsq");
    memory->create(scale_, types + 1, types + 1, "pair:scale");
    map = new int[types + 1];
    allocated = 1;
  }
  std::fill_n(&scale_[0][0], (types + 1) * (types + 1), 1.0);
  map_element2type(types, arg + 3 + has_active_set);
  usual_ = Loaded();  // if the new model fails, a caller that goes on must not get the old one
  path_ = find_file(arg[2]);
  convert_model(has_active_set ? find_file(arg[3]) : "");
  has_checked_elements_ = false;
  pairs_warned_of_.clear();
  load_model();
}

void PairGRACE::require_success(grace_status status) const {
  if (status != GRACE_OK)  // perhaps only on this rank
    error->one(FLERR, "Pair style grace: " + std::string(grace_last_error()));
}

PairGRACE::Workspace PairGRACE::make_workspace(const grace_model* model) const {
  grace_workspace* workspace = nullptr;
  require_success(grace_workspace_create(model, threads_, &workspace));
  grace_workspace_set_incremental(workspace, !allows_exclusions_ && !always_forces_);
  return {workspace, grace_workspace_free};
}

PairGRACE::Loaded PairGRACE::load(int precision) const {
  grace_model* model = nullptr;
  const grace_status status =
      converted_.empty()
          ? grace_model_load_elements(path_.c_str(), precision, elements, nelements, &model)
          : grace_model_load_elements_bytes(converted_.data(), converted_.size(), precision,
                                            elements, nelements, &model);
  if (status == GRACE_BAD_ARGUMENT) error->all(FLERR, std::string(grace_last_error()));
  if (status != GRACE_OK) error->one(FLERR, std::string(grace_last_error()));  // perhaps only here
  Loaded loaded;
  loaded.model.reset(model);
  loaded.on_cpu = make_workspace(model);
  return loaded;
}

void PairGRACE::load_model() {
  usual_ = Loaded();
  float64_ = Loaded();
  usual_ = load(precision_);
  const grace_model* model = usual_.model.get();
  // Load it now and not when it is first needed, since the file may have been replaced by then.
  if (precision_ == GRACE_PRECISION_OF_FILE && grace_model_precision(model) == GRACE_FLOAT32)
    float64_ = load(GRACE_FLOAT64);
  if (card_ != kNoCard) move_to_card();
  if (comm->me != 0) return;
  const std::string kernels = usual_.on_gpu
                                  ? "CUDA kernels"
                                  : grace_model_instruction_set(model) +
                                        (" kernels on " + std::to_string(threads_) + " thread(s)");
  utils::logmesg(lmp, "GRACE: " + path_ + " in float" +
                          std::to_string(grace_model_precision(model)) + ", with " + kernels +
                          "; " + std::to_string(grace_model_exchanged_bytes(model)) +
                          " bytes are exchanged per ghost atom and step\n");
  if (float64_.model)
    utils::logmesg(lmp, "GRACE: 'run 0', minimizations and finite differences use float64\n");
  log_elements();
}

// Whether a fix or a compute has one of these styles.
bool PairGRACE::uses_style(std::initializer_list<const char*> styles) const {
  const auto is_one = [&](const auto* object) { return is_among(object->style, styles); };
  return std::any_of(modify->fix, modify->fix + modify->nfix, is_one) ||
         std::any_of(modify->compute, modify->compute + modify->ncompute, is_one);
}

void PairGRACE::init_style() {
  check_units();
  if (!force->newton_pair)
    error->all(FLERR, "Pair style grace adds forces to ghost atoms. Use 'newton on'.");
  if (!usual_.model) error->all(FLERR, "Pair style grace has no model. Name one with pair_coeff.");
  if (needs_grades_) require_grade(0);
  if (uses_style({"heat/flux"}) && !uses_style({"centroid/stress/atom"}))
    error->all(FLERR,
               "Pair style grace: stress/atom gives a wrong heat flux for a many-body potential. "
               "Give compute heat/flux a 'compute centroid/stress/atom NULL virial' in its place.");
  if (!has_checked_elements_ && comm->me == 0) warn_of_other_elements();
  has_checked_elements_ = true;

  run_takes_differences_ =
      uses_style({"born/matrix", "numdiff", "numdiff/virial", "fep", "fep/ta"});
  last_evaluated_step_ = -1;
  keep_bonded_neighbors();
  init_monte_carlo();
  // The GPU finds the neighbours itself, so a single core need not list them for it. So does the
  // CPU for the fixes that would have LAMMPS build a whole list for each trial move. Under
  // pair_style hybrid, only LAMMPS's list tells which atoms and pairs belong to this style.
  searches_ = !allows_exclusions_ && (card_ != kNoCard || uses_style({"gcmc", "widom"}));
  has_list_ = !searches_ || force->pair != this;
  if (card_ != kNoCard && !usual_.on_gpu) move_to_card();  // an earlier attempt has failed
  keep_list_current();
  if (has_list_) neighbor->add_request(this, NeighConst::REQ_FULL);
}

// Every pair of types gets the largest cutoff, because Monte Carlo fixes such as sgcmc change types
// without rebuilding the neighbour list. The runtime applies each pair's own cutoff.
double PairGRACE::init_one(int i, int j) {
  if (!setflag[i][j]) error->all(FLERR, "Pair style grace: NULL types need pair_style hybrid.");
  scale_[j][i] = scale_[i][j];
  // fix sgcmc keeps the flips of different ranks twice this far apart. The lists need not be
  // longer.
  cutforce = std::max(cutforce, flip_reach_);
  return grace_model_cutoff(usual_.model.get());
}

void* PairGRACE::extract(const char* name, int& dim) {
  dim = 0;
  if (int* flag = grade_flag(name)) return flag;
  dim = 2;
  return std::strcmp(name, "scale") == 0 ? scale_ : nullptr;
}

}  // namespace LAMMPS_NS
