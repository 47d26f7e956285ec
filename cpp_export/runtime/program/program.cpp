#include "program.h"

#include <algorithm>
#include <initializer_list>

#include "error.h"
#include "input_limits.h"

namespace grace {
namespace {

constexpr size_t kMaxElements = 256, kMaxSymbolLength = 16;
constexpr int kMaxAxis = 1 << 20;
constexpr int kMaxValueSize = 1 << 22;
constexpr std::initializer_list<const char*> kOpNames = {
    "Constant",  "BondVectors", "Lookup",        "Add",         "Cast",      "Function",
    "Window",    "Mix",         "Couple",        "Linear",      "Aggregate", "Harmonics",
    "Chebyshev", "Spline",      "EnergyWeights", "BondAdjoint", "KeyedSum",  "OuterSum"};

// The names are in the order of the enumerators.
template <class Enum>
Enum named(const Json& name, std::initializer_list<const char*> names) {
  int number = 0;
  for (const char* candidate : names) {
    if (name.text() == candidate) return static_cast<Enum>(number);
    ++number;
  }
  damaged_file(excerpt(name.text()) + " is unknown");
}

int small_integer(const Json& json, int highest) {
  return static_cast<int>(json.integer(0, highest));
}

double real(const TensorFile& file, const Json& name) {
  const auto tensor = file.reals(name.text());
  check_file(tensor.values.size() == 1, "a single number is expected");
  return tensor.values[0];
}

std::vector<Term> index_rows(const TensorFile& file, const Json& name, int columns) {
  const auto indices = file.integers(name.text());
  check_file(indices.shape.size() == 2 && indices.shape[1] == columns, "a table is misshapen");
  std::vector<Term> terms(indices.shape[0], Term{{}, 1.0});
  for (size_t k = 0; k < indices.values.size(); ++k)
    terms[k / columns].index[k % columns] = indices.values[k];
  return terms;
}

std::vector<Term> table(const TensorFile& file, const Json& json, int columns) {
  auto terms = index_rows(file, json["indices"], columns);
  const auto factors = file.reals(json["factors"].text());
  check_file(factors.values.size() == terms.size(), "a table is misshapen");
  for (size_t k = 0; k < terms.size(); ++k) terms[k].factor = factors.values[k];
  return terms;
}

void read_settings(const TensorFile& file, const Json& json, Node& node) {
  switch (node.op) {
    case Op::Constant:
      node.value = std::make_shared<Tensor<double>>(file.reals(json["value"].text()));
      break;
    case Op::Lookup:
    case Op::KeyedSum:
      node.key = named<LookupKey>(json["by"], {"nothing", "center", "neighbor", "pair"});
      break;
    case Op::Function:
      node.function =
          named<FunctionKind>(json["kind"], {"affine", "power", "exp", "sin", "cos", "tanh",
                                             "sigmoid", "step", "sign", "clamp", "log"});
      node.a = real(file, json["a"]);
      node.b = real(file, json["b"]);
      break;
    case Op::Window:
      node.source = small_integer(json["source"], kMaxAxis);
      node.target = small_integer(json["target"], kMaxAxis);
      node.count = small_integer(json["count"], kMaxAxis);
      break;
    case Op::Linear:
      node.transposed = json["transposed"].flag();
      [[fallthrough]];
    case Op::Mix:
    case Op::Couple:
    case Op::OuterSum:
      node.terms = table(file, json["table"], node.op == Op::Mix ? 2 : 3);
      break;
    case Op::Aggregate:
      node.terms = index_rows(file, json["rows"], 3);
      node.result = named<Slot>(json["result"], {"center", "radial", "angular", "feature"});
      break;
    case Op::Harmonics:
      node.lmax = small_integer(json["lmax"], kMaxDegree);
      node.derivative = {small_integer(json["dx"], kMaxDegree),
                         small_integer(json["dy"], kMaxDegree),
                         small_integer(json["dz"], kMaxDegree)};
      break;
    case Op::Spline:
      node.derivative[0] = small_integer(json["derivative"], 1);
      break;
    case Op::BondVectors:
    case Op::EnergyWeights:
    case Op::BondAdjoint:
    case Op::Add:
    case Op::Cast:
    case Op::Chebyshev:
    case Op::HarmonicSum:
    case Op::Zero:
    case Op::Density:
    case Op::DensityGradient:
      break;
  }
}

Node read_node(const TensorFile& file, const Json& json, int earlier_nodes) {
  Node node;
  node.by_element = json["op"].text() == "ElementAggregate";
  node.op = node.by_element ? Op::Aggregate : named<Op>(json["op"], kOpNames);
  node.domain = named<Domain>(json["domain"], {"atom", "bond", "weight"});
  node.always_double = json["double"].flag();
  for (const Json& input : json["inputs"].items())
    node.inputs.push_back(small_integer(input, earlier_nodes - 1));
  read_settings(file, json, node);

  std::vector<int64_t> shape;
  for (const Json& axis : json["shape"].items()) shape.push_back(axis.integer(1, kMaxAxis));
  check_file(shape.size() >= 2, "a value has too few axes");
  node.rows = static_cast<int>(shape[shape.size() - 2]);
  node.channels = static_cast<int>(shape.back());
  check_file(node.op == Op::Constant ? shape == node.value->shape
                                     : shape.size() == 2 && shape[0] * shape[1] <= kMaxValueSize,
             "a value has an impossible shape");
  return node;
}

std::vector<double> slices(const std::vector<double>& values, size_t count,
                           const std::vector<size_t>& kept) {
  const size_t size = values.size() / count;
  std::vector<double> selected;
  for (const size_t k : kept)
    selected.insert(selected.end(), values.begin() + k * size, values.begin() + (k + 1) * size);
  return selected;
}

const std::vector<Json>& at_most(size_t limit, const Json& list, const char* unit) {
  if (list.items().size() > limit) beyond_limit(limit, unit);
  return list.items();
}

bool is_symbol(const std::string& text) {
  const auto is_printable = [](char c) { return c > ' ' && c <= '~'; };
  return !text.empty() && text.size() <= kMaxSymbolLength &&
         std::all_of(text.begin(), text.end(), is_printable);
}

void read_elements(const TensorFile& file, const Json& json, Program& program) {
  std::vector<std::string>& elements = program.elements;
  for (const Json& symbol : at_most(kMaxElements, json["elements"], "elements")) {
    check_file(is_symbol(symbol.text()) &&
                   std::find(elements.begin(), elements.end(), symbol.text()) == elements.end(),
               "an element is unknown or repeated");
    elements.push_back(symbol.text());
  }
  check_file(!elements.empty(), "it has no elements");
  program.cutoffs = file.reals(json["cutoffs"].text()).values;
  check_file(program.cutoffs.size() == elements.size() * elements.size(),
             "its cutoffs are misshapen");
  for (const double cutoff : program.cutoffs)
    check_file(cutoff > 0 && cutoff < kMaxCoordinate, "a cutoff is out of range");
}

// A pair that the record lacks was never seen within its cutoff.
void read_shortest_distances(const TensorFile& file, const Json& json, Program& program) {
  program.shortest_in_training.assign(program.cutoffs.size(), 0);
  if (!json.has("shortest_distances")) return;
  const Json& record = json["shortest_distances"];
  const std::vector<Json>& pairs = record["pairs"].items();
  const std::vector<double> lengths = file.reals(record["lengths"].text()).values;
  check_file(pairs.size() == lengths.size(), "its shortest distances are misshapen");
  std::map<std::string, double> seen;
  for (size_t k = 0; k < pairs.size(); ++k) seen[pairs[k].text()] = lengths[k];

  const std::vector<std::string>& elements = program.elements;
  for (size_t k = 0; k < program.cutoffs.size(); ++k) {
    const auto [a, b] = std::minmax(elements[k / elements.size()], elements[k % elements.size()]);
    const auto entry = seen.find(a + "-" + b);
    program.shortest_in_training[k] =
        std::min(program.cutoffs[k], entry == seen.end() ? kMaxCoordinate : entry->second);
  }
}

void read_nodes(const TensorFile& file, const Json& json, Program& program) {
  double work = 0;
  for (const Json& entry : at_most(kMaxNodes, json, "nodes")) {
    Node node = read_node(file, entry, static_cast<int>(program.nodes.size()));
    check_node(program, node);
    work += multiply_adds(program, node);
    if (work > kMaxMultiplyAdds) beyond_limit(kMaxMultiplyAdds, "multiply-adds for an atom");
    program.nodes.push_back(std::move(node));
  }
}

int node_number(const Json& json, const Program& program) {
  return small_integer(json, static_cast<int>(program.nodes.size()) - 1);
}

void read_stages(const Json& json, Program& program) {
  for (const Json& stage : at_most(kMaxStages, json, "stages")) {
    auto& phases = program.stages.emplace_back();
    for (const Json& phase : stage.items()) {
      auto& members = phases.emplace_back();
      for (const Json& member : phase.items()) members.push_back(node_number(member, program));
    }
  }
}

void read_outputs(const Json& json, Program& program) {
  constexpr int kAnyShape = 0;
  const auto output = [&](const std::string& name, Domain domain, int rows) {
    const int number = node_number(json[name], program);
    const Node& node = program.nodes[number];
    check_file(node.domain == domain && node.always_double && !node.scatters() &&
                   (rows == kAnyShape || (node.rows == rows && node.channels == 1)),
               "an output has the wrong shape");
    return number;
  };
  at_most(kMaxOutputs, json, "outputs");
  program.energy = output("energy", Domain::Atom, 1);
  const int gradient = output("bond_gradient", Domain::Bond, 3);
  bool is_scheduled = false;  // a sum over several stages is not
  for (const auto& phases : program.stages)
    for (const auto& members : phases)
      is_scheduled |= std::count(members.begin(), members.end(), gradient) > 0;
  const Node& sum = program.nodes[gradient];
  program.gradient_terms = sum.op == Op::Add && !is_scheduled ? sum.inputs : std::vector{gradient};
  for (const std::string& name : json.keys())
    if (name != "energy" && name != "bond_gradient")
      program.further_outputs[name] = output(name, Domain::Atom, kAnyShape);
}

void read_fit(const Json& json, Program& program) {
  program.stages_before_loss = small_integer(json["stages_before_loss"], kMaxStages);
  for (const Json& entry : json["operands"].items()) {
    const int number = node_number(entry, program);
    check_file(program.nodes[number].op == Op::Constant, "an operand is no constant");
    program.nodes[number].operand_number = static_cast<int>(program.operands.size());
    program.operands.push_back(number);
  }
}

}  // namespace

const char* name_of(Op op) {
  static constexpr const char* kRewritten[] = {"Harmonics", "Zero", "Density", "Density gradient"};
  const int number = static_cast<int>(op), first = static_cast<int>(Op::HarmonicSum);
  return number < first ? kOpNames.begin()[number] : kRewritten[number - first];
}

Program::Program(const TensorFile& file, Purpose purpose) {
  const Json json = file.program();
  prefers_double = named<bool>(json["precision"], {"float32", "float64"});
  read_elements(file, json, *this);
  read_shortest_distances(file, json, *this);
  read_nodes(file, json["nodes"], *this);
  read_stages(json["stages"], *this);
  read_outputs(json["outputs"], *this);
  if (purpose == Purpose::Fit) read_fit(json["fit"], *this);
  for (const Node& node : nodes) {
    const bool is_of_fit =
        node.op == Op::BondAdjoint || node.by_element || node.is_weight_gradient();
    check_file(!is_of_fit || purpose == Purpose::Fit, "it is the program of a fit");
    check_file(!node.is_weight_gradient() || nodes[node.inputs.back()].operand_number >= 0,
               "a gradient belongs to no operand");
  }
}

int Program::layer_count() const {
  std::vector<int> bonds(nodes.size());  // from a value's own atom to the furthest that affects it
  for (size_t number = 0; number < nodes.size(); ++number) {
    const Node& node = nodes[number];
    for (const int input : node.inputs) bonds[number] = std::max(bonds[number], bonds[input]);
    if (node.op != Op::Aggregate) continue;
    const int from_neighbor = node.scatters() ? bonds[number] : bonds[node.operand(Slot::Feature)];
    bonds[number] = std::max(bonds[number], from_neighbor + 1);
  }
  return std::max(bonds[energy], 1);
}

void Program::select_elements(const std::vector<std::string>& symbols) {
  std::vector<size_t> singles, pairs;
  for (const std::string& symbol : symbols) {
    singles.push_back(std::find(elements.begin(), elements.end(), symbol) - elements.begin());
    if (singles.back() == elements.size()) {
      std::string known;
      for (const std::string& element : elements) known += " " + element;
      throw Error(GRACE_BAD_ARGUMENT,
                  "the model has no element " + symbol + ". It has" + known + ".");
    }
    if (std::count(symbols.begin(), symbols.end(), symbol) > 1)
      throw Error(GRACE_BAD_ARGUMENT, "the element " + symbol + " is listed twice.");
  }
  for (const size_t center : singles)
    for (const size_t neighbor : singles) pairs.push_back(center * elements.size() + neighbor);

  // The first axis of every constant that is in use has one entry, or one for each element or pair.
  for (Node& node : nodes) {
    const size_t count = node.op == Op::Constant ? node.value->shape[0] : 1;
    if (count == 1 || (count != elements.size() && count != cutoffs.size())) continue;
    const auto& kept = count == elements.size() ? singles : pairs;
    Tensor<double> selected{node.value->shape, slices(node.value->values, count, kept)};
    selected.shape[0] = static_cast<int64_t>(kept.size());
    node.value = std::make_shared<Tensor<double>>(std::move(selected));
  }
  shortest_in_training = slices(shortest_in_training, cutoffs.size(), pairs);
  cutoffs = slices(cutoffs, cutoffs.size(), pairs);
  elements = symbols;
}

}  // namespace grace
