// The kernels that are the same for every model: the neighbour search, and the conversions between
// the card's order of atoms and the caller's. They are compiled behind generator/device.cuh.
//
// cpp_export/runtime/cuda launches them by name, so their parameters are part of the format of a
// kernel file.

constexpr int kMostCandidates = 1024;  // of an atom, within the cutoff and the skin

// What the host reads after a step. It starts as zeros, so minima are stored with inverted bits.
struct Report {
  int overflow, most_candidates;
  Fixed shortest;  // the square of the shortest bond
  Fixed unseen;  // the smallest (length / shortest in the training data)² as a float, and its slot
};

struct ListedBond {
  double vector[3];
  int neighbor;
};

// Lists each slot's candidates, which are the periodic images within `reach` of it. A warp takes a
// slot, and goes through the 27 bins around it. Each row is then sorted, so that no sum depends on
// when the list was built. A row that is wider than `width` is left out, and only reported.
extern "C" __global__ void __launch_bounds__(128)
    find_candidates(int width, int nx, int ny, int nz, double reach, const int* home_images,
                    const int* home_bins, const double* points, const int* bin_starts,
                    const int* bin_members, int* candidate_counts, int* candidates,
                    Report* report) {
  __shared__ int all_found[4][kMostCandidates];
  int* const found = all_found[threadIdx.x >> 5];
  const int lane = threadIdx.x & 31, slot = blockIdx.x * 4 + (threadIdx.x >> 5);
  const int home = home_images[slot], own = home_bins[slot];
  const int ax = min(nx, 3), ay = min(ny, 3), az = min(nz, 3);
  int count = 0;
  for (int around = 0; home >= 0 && around < ax * ay * az; ++around) {
    const int x = (own / nz / ny + nx - 1 + around / az / ay) % nx;
    const int y = (own / nz % ny + ny - 1 + around / az % ay) % ny;
    const int bin = (x * ny + y) * nz + (own % nz + nz - 1 + around % az) % nz;
    const int end = bin_starts[bin + 1];
    for (int first = bin_starts[bin]; first < end && count <= kMostCandidates; first += 32) {
      const int image = first + lane < end ? bin_members[first + lane] : home;
      double square = 0;
      for (int k = 0; k < 3; ++k) {
        const double d = points[3ll * image + k] - points[3ll * home + k];
        square += d * d;
      }
      const bool is_close = image != home && square < reach * reach;
      const unsigned close = __ballot_sync(ALL, is_close);
      const int number = count + __popc(close & ((1u << lane) - 1));
      if (is_close && number < kMostCandidates) found[number] = image;
      count += __popc(close);
    }
  }
  __syncwarp();
  if (lane == 0) {
    candidate_counts[slot] = count <= width ? count : 0;
    atomicMax(&report->most_candidates, count);
  }
  for (int k = lane; count <= width && k < count; k += 32) {
    int rank = 0;
    for (int other = 0; other < count; ++other) rank += found[other] < found[k];
    candidates[(long long)slot * width + rank] = found[k];
  }
}

DEVICE double lane_min(double x) {
#pragma unroll
  for (int bit = 1; bit < 32; bit *= 2) x = fmin(x, __shfl_xor_sync(ALL, x, bit));
  return x;
}

// Writes the bonds of a chunk: those candidates that are within the cutoff of their pair. A warp
// takes a slot, and each lane one candidate. If `listed` is not null, the candidates are those
// bonds, and otherwise the images that find_candidates has listed.
//
// `coordinates` holds the cell and then the positions. For each pair of elements, `limits` holds
// the squares of the cutoff and of the shortest bond in the training data.
extern "C" __global__ void __launch_bounds__(128)
    gather_bonds(int first_slot, int depth, int element_count, const int* atom_of_slot,
                 const int* slot_of_atom, const int* species, const double* limits,
                 const double* coordinates, const Pack<int, 4>* images, const int* home_images,
                 const int* candidate_counts, const int* candidates, const long long* listed_starts,
                 const ListedBond* listed, int* counts, int* neighbors, double* vectors,
                 Report* report, Pack<double, 2>* unseen_bonds) {
  const int lane = threadIdx.x & 31, own = blockIdx.x * 4 + (threadIdx.x >> 5);
  const int slot = first_slot + own, atom = atom_of_slot[slot];
  int end = 0, count = 0;
  if (atom >= 0)
    end = listed ? (int)(listed_starts[atom + 1] - listed_starts[atom]) : candidate_counts[slot];
  double shortest = 1e300, worst_ratio = 1, worst_square = 0;
  int worst_neighbor = 0;
  for (int first = 0; first < end; first += 32) {
    const int entry = min(first + lane, end - 1);
    double x[3];
    int other;
    if (listed) {
      const ListedBond& bond = listed[listed_starts[atom] + entry];
      other = bond.neighbor;
      for (int k = 0; k < 3; ++k) x[k] = bond.vector[k];
    } else {
      const Pack<int, 4> home = images[home_images[slot]];  // three shifts, and the atom
      const Pack<int, 4> image = images[candidates[32ll * depth * slot + entry]];
      other = image.v[3];
      for (int k = 0; k < 3; ++k) {
        double shift = 0;
        for (int a = 0; a < 3; ++a) shift += (image.v[a] - home.v[a]) * coordinates[3 * a + k];
        x[k] = coordinates[9 + 3ll * other + k] - coordinates[9 + 3ll * atom + k] + shift;
      }
    }
    const int neighbor = slot_of_atom[other];
    const double* const limit = limits + 2 * (species[slot] * element_count + species[neighbor]);
    const double square = x[0] * x[0] + x[1] * x[1] + x[2] * x[2];
    const bool is_bond = first + lane < end && square < limit[0];
    const unsigned bonds = __ballot_sync(ALL, is_bond);
    const int number = count + __popc(bonds & ((1u << lane) - 1));
    count += __popc(bonds);
    if (is_bond) {
      const long long batch = (long long)own * depth + number / 32;
      neighbors[batch * 32 + number % 32] = neighbor;
      for (int k = 0; k < 3; ++k) vectors[batch * 96 + 32 * k + number % 32] = x[k];
      shortest = fmin(shortest, square);
      if (square < worst_ratio * limit[1])
        worst_ratio = square / limit[1], worst_square = square, worst_neighbor = other;
    }
  }
  shortest = lane_min(shortest);
  const double ratio = lane_min(worst_ratio);
  const unsigned worst_lanes = __ballot_sync(ALL, worst_ratio == ratio);
  if (lane == 0) counts[own] = count;
  if (lane == 0 && count) atomicMax(&report->shortest, ~(Fixed)__double_as_longlong(shortest));
  if (ratio < 1 && lane == __ffs(worst_lanes) - 1) {
    unseen_bonds[slot] = {{worst_square, (double)worst_neighbor}};
    atomicMax(&report->unseen, ~((Fixed)__float_as_uint((float)ratio) << 32 | slot));
  }
}

template <class T>
DEVICE void copy_number(T* in_value, T* in_rows, bool to_rows, bool is_used) {
  if (to_rows)
    *in_rows = is_used ? *in_value : 0;
  else if (is_used)
    *in_value = *in_rows;
}

template <class T>
DEVICE void convert_sum(Fixed* in_value, T* in_rows, bool to_rows, bool is_used) {
  if (to_rows)
    *in_rows = is_used ? (T)settled(*in_value) : 0;
  else if (is_used)
    *in_value = to_fixed(*in_rows);
}

// Copies between a value of slots and the caller's layout, [atom, row, channel]. A thread takes one
// number. Only the slots from `first_slot` to `end_slot` take part, and the other rows are zero.
extern "C" __global__ void __launch_bounds__(128)
    move_rows(long long numbers, int rows, int channels, int is_double, int is_fixed, int to_rows,
              int first_slot, int end_slot, const int* slot_of_atom, void* value, void* by_atom) {
  const long long i = blockIdx.x * 128ll + threadIdx.x;
  if (i >= numbers) return;
  const int slot = slot_of_atom[i / channels / rows], row = (int)(i / channels % rows);
  const bool is_used = slot >= first_slot && slot < end_slot;
  const long long line = ((long long)(slot >> 5) * rows + row) * 32 + (slot & 31);
  const long long at = is_used ? line * ((channels + 3) / 4 * 4) + i % channels : 0;
  if (is_fixed && is_double)
    convert_sum((Fixed*)value + at, (double*)by_atom + i, to_rows, is_used);
  else if (is_fixed)
    convert_sum((Fixed*)value + at, (float*)by_atom + i, to_rows, is_used);
  else if (is_double)
    copy_number((double*)value + at, (double*)by_atom + i, to_rows, is_used);
  else
    copy_number((float*)value + at, (float*)by_atom + i, to_rows, is_used);
}

// Converts the sums of add_force to [atom, 9] in the caller's order.
extern "C" __global__ void __launch_bounds__(128)
    collect_forces(long long numbers, const int* slot_of_atom, const Fixed* sums, double* by_atom) {
  const long long i = blockIdx.x * 128ll + threadIdx.x;
  if (i >= numbers) return;
  const int slot = slot_of_atom[i / kForceSums];
  const Fixed* const fine = sums + 2ll * kForceSums * max(slot, 0) + i % kForceSums;
  by_atom[i] = slot < 0 ? 0 : settled(*fine) + (long long)fine[kForceSums] * kCoarseStep;
}
