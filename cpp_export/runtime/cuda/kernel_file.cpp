#include "kernel_file.h"

#include "error.h"

namespace grace::cuda {
namespace {

constexpr const char* kCure =
    " Make it anew from the runtime file, with `grace_utils -p model.grace export --format cuda";

size_t count_of(const Json& json, int64_t lowest = 0) { return json.integer(lowest, INT32_MAX); }
size_t index_of(const Json& json, size_t size) { return json.integer(0, int64_t(size) - 1); }

Role role_of(const std::string& name) {
  static const std::map<std::string, Role> kRoles = {{"constant", Role::Constant},
                                                     {"kept", Role::Kept},
                                                     {"summed", Role::Summed},
                                                     {"chunk of atoms", Role::ChunkOfAtoms},
                                                     {"chunk of bonds", Role::ChunkOfBonds},
                                                     {"species", Role::Species},
                                                     {"weights", Role::Weights},
                                                     {"counts", Role::Counts},
                                                     {"neighbors", Role::Neighbors},
                                                     {"vectors", Role::Vectors},
                                                     {"force_sums", Role::ForceSums},
                                                     {"overflow", Role::Overflow}};
  check_file(kRoles.count(name), "a buffer is of an unknown kind");
  return kRoles.at(name);
}

// Reads the parts of one plan, and checks the indices between them.
struct PlanReader {
  const TensorFile& file;
  size_t kernel_count;
  Plan plan{};

  Launch launch(const Json& json) const {
    Launch found{index_of(json["kernel"], kernel_count),
                 count_of(json["threads"], 1),
                 count_of(json["group"], 1),
                 count_of(json["blocks"], 1),
                 {}};
    for (const Json& argument : json["arguments"].items())
      found.arguments.push_back(
          {index_of(argument["buffer"], plan.buffers.size()), argument["whole"].flag()});
    return found;
  }

  Value value(const Json& json) const {
    const Value found{index_of(json["buffer"], plan.buffers.size()), json["double"].flag(),
                      int(count_of(json["rows"], 1)), int(count_of(json["channels"], 1))};
    const Role role = plan.buffers[found.buffer].role;
    check_file(role == Role::Kept || role == Role::Summed, "a value is not kept");
    return found;
  }

  std::vector<Stage> stages(const Json& json) const {
    std::vector<Stage> found;
    for (const Json& entry : json.items()) {
      Stage& stage = found.emplace_back();
      for (const Json& x : entry["launches"].items()) stage.launches.push_back(launch(x));
      for (const Json& x : entry["gathered"].items()) stage.gathered.push_back(value(x));
      for (const Json& x : entry["scattered"].items()) stage.scattered.push_back(value(x));
    }
    return found;
  }

  Plan read(const Json& json) {
    for (const Json& x : json["buffers"].items())
      plan.buffers.push_back({role_of(x["role"].text()), count_of(x["bytes"]),
                              count_of(x["offset"]),
                              x.has("data") ? file.bytes_of(x["data"].text()) : ""});
    plan.atom_scratch = count_of(json["atom_scratch"]);
    plan.bond_scratch = count_of(json["bond_scratch"]);
    plan.geometry = launch(json["geometry"]);
    plan.stages = stages(json["stages"]);
    plan.gradient_stages = stages(json["gradient_stages"]);
    plan.output = value(json["output"]);
    return plan;
  }
};

// A card runs the code for its own architecture, and for earlier ones of the same generation.
const Json* best_build(const Json& builds, const std::string& precision, size_t architecture) {
  const Json* best = nullptr;
  for (const Json& build : builds.items()) {
    const size_t own = count_of(build["architecture"]);
    if (build["precision"].text() == precision && own / 10 == architecture / 10 &&
        own <= architecture && (!best || own > count_of((*best)["architecture"])))
      best = &build;
  }
  return best;
}

Build read_build(const TensorFile& file, const Json& json, const Json& chosen, const Model& model) {
  Build build;
  for (const Json& symbol : json["elements"].items()) build.elements.push_back(symbol.text());
  for (const std::string& symbol : model.program.elements)
    check_file(std::count(build.elements.begin(), build.elements.end(), symbol),
               "it lacks an element");
  build.common_cubin = file.bytes_of(chosen["common"].text());
  for (const Json& kernel : chosen["kernels"].items())
    build.kernels.push_back({kernel["name"].text(), file.bytes_of(kernel["cubin"].text())});
  for (const std::string& name : chosen["plans"].keys()) {
    const Plan plan = PlanReader{file, build.kernels.size()}.read(chosen["plans"][name]);
    const size_t size = name == "energy" ? 1 : model.output_size(name);
    check_file(plan.output.row_bytes() == size * sizeof(double), "an output has the wrong size");
    build.plans[name] = plan;
  }
  return build;
}

}  // namespace

Build read_kernel_file(std::string_view bytes, const Model& model, int architecture) {
  const std::string precision = model.use_double ? "float64" : "float32";
  const std::string card = "sm_" + std::to_string(architecture);
  std::string problem;
  try {
    LoadBudget budget(bytes.size());
    const TensorFile file(bytes, budget, TensorFile::Kind::Kernels);
    const Json json = file.program();
    const Json* chosen = best_build(json["builds"], precision, architecture);
    if (json["runtime_checksum"].integer(0, UINT32_MAX) != model.checksum)
      problem = "was made for another model, or for another export of it.";
    else if (!chosen)
      problem = "has no kernels in " + precision + " for " + card + ".";
    else
      return read_build(file, json, *chosen, model);
  } catch (const Error&) {  // its message would speak of a runtime file
    problem = "is damaged, is of a later release, or is another kind of file.";
  }
  throw Error(GRACE_BAD_MODEL,
              "the kernel file " + problem + kCure + " --arch " + card + " -n model.kernels`.");
}

}  // namespace grace::cuda
