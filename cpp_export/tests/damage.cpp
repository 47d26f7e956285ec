#include "damage.h"

#include <algorithm>
#include <cmath>
#include <cstring>

namespace {

constexpr int64_t kSizes[] = {1, 2, 3, 4, 5, 7, 8, 9, 16, 17, 33, 129, 4096, 1 << 20};
constexpr int64_t kIntegers[] = {-1, 0, 1, 2, 12, 13, 255, 1 << 20, INT32_MAX, INT64_MAX};
constexpr double kReals[] = {0, -1, 0.5, 1e-300, 1e-6, 300, 1e8, 1e300, NAN, INFINITY};
constexpr const char* kOddValues[] = {"true",
                                      "false",
                                      "null",
                                      "1.5",
                                      "\"\"",
                                      "[",
                                      "{",
                                      "\"\\u0000\"",
                                      "\"\xff\"",
                                      "\"program\"",
                                      "\"0\"",
                                      "1e999",
                                      "99999999999999999999"};
constexpr size_t kLargestArray = 1 << 16;

// ---- Edits that leave a program which is still nearly valid, and so reach the planner.

std::vector<Value>& nodes_of(Draft& draft) { return draft.program["nodes"].items; }

bool look_alike(Value& a, Value& b) {
  const auto same = [](const Value& x, const Value& y) { return x.text == y.text; };
  const auto &first = a["shape"].items, &second = b["shape"].items;
  return same(a["domain"], b["domain"]) && same(a["double"], b["double"]) &&
         std::equal(first.begin(), first.end(), second.begin(), second.end(), same);
}

// Points a reference at another node of the same shape, preferably one just before `end`.
void redirect(Value& reference, size_t end, Draft& draft, Recipe& recipe) {
  std::vector<Value>& nodes = nodes_of(draft);
  std::vector<size_t> alike;
  const size_t most = recipe.below(2) ? 4 : end;
  for (size_t k = end; k-- > 0 && alike.size() < most;)
    if (look_alike(nodes[k], nodes[reference.integer()])) alike.push_back(k);
  reference.text = std::to_string(recipe.one_of(alike));
}

void rewire_input(Draft& draft, Recipe& recipe) {
  const size_t reader = recipe.below(nodes_of(draft).size());
  Value& node = nodes_of(draft)[reader];
  std::vector<Value>& inputs = node["inputs"].items;
  if (inputs.empty()) return;
  if (node["op"].unquoted() == "Add" && recipe.below(2)) inputs.push_back(Value(inputs[0]));
  redirect(recipe.one_of(inputs), reader, draft, recipe);
}

void rewire_output(Draft& draft, Recipe& recipe) {
  std::vector<Value>& outputs = draft.program["outputs"].items;
  if (recipe.below(2))
    return redirect(recipe.one_of(outputs), nodes_of(draft).size(), draft, recipe);
  outputs.push_back(number(recipe.below(nodes_of(draft).size())));
  outputs.back().key = "further";
}

// The node becomes a sum, or a copy, of one of its inputs.
void replace_by_sum(Draft& draft, Recipe& recipe) {
  Value& node = recipe.one_of(nodes_of(draft));
  std::vector<Value>& inputs = node["inputs"].items;
  if (inputs.empty()) return;
  const size_t terms = recipe.below(3);
  inputs.assign(std::max<size_t>(terms, 1), Value(recipe.one_of(inputs)));
  node["op"].text = terms ? "\"Add\"" : "\"Cast\"";
}

void reschedule(Draft& draft, Recipe& recipe) {
  std::vector<Value>& stages = draft.program["stages"].items;
  const size_t stage = recipe.below(stages.size());
  std::vector<Value>& phases = stages[stage].items;
  if (phases.empty()) return;
  const size_t phase = recipe.below(phases.size());
  std::vector<Value>& members = phases[phase].items;
  if (members.empty()) return;
  const size_t member = recipe.below(members.size());
  const auto split = [](std::vector<Value>& lists, size_t which, size_t at) {
    std::vector<Value>& items = lists[which].items;
    const Value rest{"", "[", {items.begin() + at, items.end()}};
    items.resize(at);
    lists.insert(lists.begin() + which + 1, rest);
  };
  switch (recipe.below(4)) {
    case 0:
      return split(phases, phase, member);
    case 1:
      return split(stages, stage, phase);
    case 2:
      return std::swap(members[member], members[(member + 1) % members.size()]);
    default:
      const Value moved = members[member];
      members.erase(members.begin() + member);
      if (auto& others = recipe.one_of(stages).items; !others.empty()) {
        std::vector<Value>& to = recipe.one_of(others).items;
        to.insert(to.begin() + recipe.below(to.size() + 1), moved);
      }
  }
}

// One number of rows or channels becomes another, in all nodes and their constants.
void resize(Draft& draft, Recipe& recipe) {
  const size_t from_end = 1 + recipe.below(2);
  const auto& chosen = recipe.one_of(nodes_of(draft))["shape"].items;
  const std::string old_size = chosen[chosen.size() - from_end].text;
  const int64_t new_size = recipe.one_of(kSizes);
  for (Value& node : nodes_of(draft)) {
    std::vector<Value>& axes = node["shape"].items;
    std::vector<int64_t> shape;
    double count = 1;
    for (size_t k = 0; k < axes.size(); ++k) {
      const bool is_matrix_input = axes.size() == 4 && k == 2;
      const bool is_chosen = is_matrix_input ? from_end == 1 : k + from_end == axes.size();
      if (is_chosen && axes[k].text == old_size) axes[k] = number(new_size);
      count *= static_cast<double>(shape.emplace_back(axes[k].integer()));
    }
    if (node.find("value") && count <= kLargestArray)
      draft.arrays[node["value"].unquoted()].reshape(shape);
  }
}

template <class T>
void overwrite(Array& array, Recipe& recipe, T value) {
  const size_t count = array.bytes.size() / sizeof value;
  const size_t first = recipe.below(count), last = recipe.below(4) ? first + 1 : count;
  for (size_t k = first; k < std::min(last, count); ++k)
    std::memcpy(&array.bytes[k * sizeof value], &value, sizeof value);
}

void change_numbers(Draft& draft, Recipe& recipe) {
  const size_t which = recipe.below(draft.arrays.size());
  Array& array = recipe.below(8) ? std::next(draft.arrays.begin(), which)->second
                                 : draft.arrays[draft.program["cutoffs"].unquoted()];
  if (array.dtype == "F64") overwrite(array, recipe, recipe.one_of(kReals));
  if (array.dtype == "I32")
    overwrite(array, recipe,
              static_cast<int32_t>(recipe.below(4) ? recipe.below(9) : recipe.one_of(kIntegers)));
}

// A table gets fewer terms, or its terms again.
void change_table_length(Draft& draft, Recipe& recipe) {
  Value* table = recipe.one_of(nodes_of(draft)).find("table");
  if (!table) return;
  const int64_t terms = recipe.below(2) ? recipe.below(4) : recipe.below(kLargestArray / 16);
  for (const Value& name : table->items) {
    Array& array = draft.arrays[name.unquoted()];
    std::vector<int64_t> shape = array.shape;
    shape[0] = terms;
    array.reshape(shape);
  }
}

// ---- An edit that knows only JSON. The others rely on what it destroys, so it comes last.

void collect(Value& value, std::vector<Value*>& all) {
  all.push_back(&value);
  for (Value& item : value.items) collect(item, all);
}

void change_any_value(Value& document, Recipe& recipe) {
  std::vector<Value*> all;
  if (recipe.below(4))
    collect(document, all);
  else
    collect(recipe.one_of(document.items), all);  // or the short entries would never be met
  Value& value = *recipe.one_of(all);
  const size_t how = recipe.below(4);
  if (how == 0) {
    value.text = recipe.one_of(kOddValues);
  } else if (!value.items.empty()) {
    const auto item = value.items.begin() + recipe.below(value.items.size());
    if (how == 1)
      value.items.insert(item, Value(*item));
    else
      value.items.erase(item);
  } else if (std::isdigit(value.text[0])) {
    value.text =
        std::to_string(how == 1 ? recipe.one_of(kIntegers) : value.integer() + (how == 2 ? 1 : -1));
  } else {
    const auto is_unlike = [&](Value* other) { return other->key != value.key; };
    all.erase(std::remove_if(all.begin(), all.end(), is_unlike), all.end());
    value.text = recipe.one_of(all)->text;
  }
}

}  // namespace

std::string damaged(Draft draft, Recipe& recipe) {
  static constexpr void (*kEdits[])(Draft&, Recipe&) = {
      rewire_input, rewire_input, rewire_output,  replace_by_sum,     reschedule,
      reschedule,   resize,       change_numbers, change_table_length};
  enum { kProgram, kProgramAgain, kHeader, kProgramText, kChoices = 8 };
  const size_t last_edit = recipe.below(kChoices);
  for (size_t count = recipe.below(3) + (last_edit > kProgramText); count > 0; --count)
    recipe.one_of(kEdits)(draft, recipe);

  if (last_edit <= kProgramAgain) change_any_value(draft.program, recipe);
  while (last_edit > kProgramText && !recipe.is_used_up() && recipe.below(4) == 0)
    recipe.one_of(kEdits)(draft, recipe);
  draft.store_program();
  if (last_edit == kProgramText) {
    std::string& text = draft.arrays["program"].bytes;
    const size_t at = recipe.below(text.size());
    text[at] = static_cast<char>(recipe.below(256));
  }
  Value header = draft.header();
  if (last_edit == kHeader) change_any_value(header, recipe);
  return draft.write(header);
}
