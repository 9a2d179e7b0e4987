// The parts of one step of a path, for the CPU and for CUDA alike: draw, move, and update Q.
// The build defines the game's sizes STATES, ACTIONS, SLOTS and SPARE_SLOTS, whether it is DENSE, and the type REAL.
#pragma once
#ifdef __CUDACC_RTC__
// NVRTC has no standard library.
using int8_t = signed char;
using uint8_t = unsigned char;
using int16_t = short;
using uint16_t = unsigned short;
using int32_t = int;
using uint32_t = unsigned;
using int64_t = long long;
using uint64_t = unsigned long long;
#define INLINE __device__ __forceinline__
#define UNROLL _Pragma("unroll")
#else
#include <cmath>
#include <cstddef>
#include <cstdint>
using std::exp2, std::fmax, std::log2;
#define INLINE inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 8")
#endif
#if defined(__SSE2__) && !defined(FOR_GPU)
#define WITH_SSE
#include <emmintrin.h>
#endif

using Real = REAL;
constexpr size_t kPairs = size_t(STATES) * ACTIONS, kMoves = kPairs * SLOTS;
static_assert(kMoves < (1ull << 32), "A move must fit in 32 bits.");

// Threefry-2x32-20, as in noise.py, is five groups of four rounds, with a key added before each and after the last.
// A Word is one integer or a vector of them.
constexpr int kGroups = 5;

INLINE void group_key(uint32_t key0, uint32_t key1, int group, uint32_t& for_x, uint32_t& for_y) {
  const uint32_t keys[3] = {key0, key1, key0 ^ key1 ^ 0x1BD11BDA};
  for_x = keys[group % 3], for_y = keys[(group + 1) % 3] + group;
}

template <class Word>
INLINE void four_rounds(int group, Word& x, Word& y) {
  const int rotations[2][4] = {{13, 15, 26, 6}, {17, 29, 16, 24}};
  UNROLL for (int round = 0; round < 4; ++round) {
    const int bits = rotations[group % 2][round];
    x += y;
    y = (y << bits | y >> (32 - bits)) ^ x;
  }
}

// A draw is the top 24 bits of a word.
constexpr int kUnusedBits = 8;

// ρ, and c and ν of the step size min(1, c (t + 1)^−ν).
struct Constants {
  Real discount, scale, decay;
};

INLINE Real uncapped_step_size(const Constants& constants, uint32_t t) {
  return constants.scale * exp2(-constants.decay * log2(Real(t) + 1));
}

INLINE Real capped(Real step_size) { return step_size > 1 ? 1 : step_size; }

// A GPU's comparison answers three times later than its arithmetic.
#ifdef FOR_GPU
INLINE uint32_t is_below(uint32_t draw, uint32_t threshold) { return (draw - threshold) >> 31; }
INLINE Real larger(Real x, Real y) { return fmax(x, y); }
#else
INLINE uint32_t is_below(uint32_t draw, uint32_t threshold) { return draw < threshold; }
INLINE Real larger(Real x, Real y) { return x > y ? x : y; }
#endif

// A path's tables. The rows of the last three lie Pitch entries apart, and those of the first MovePitch. With Crowded,
// other paths run on the same core, so one vector instruction is better than several scalar ones that answer sooner.
template <bool Crowded = false, size_t Pitch = ACTIONS, size_t MovePitch = SLOTS>
struct Tables {
  const int32_t* move_thresholds;  // [S, A, B]
  const uint32_t* arrivals;        // [S, A, B], unless the game is dense
  const int32_t* policy;           // [S, A], thresholds
  const Real* rewards;             // [S, A]
  Real* q_values;                  // [S, A]

  // A pair is a flat index into [S, A], and a move is one into [S, A, B].
  INLINE uint32_t choose(size_t state, const int32_t& draw) const {
    return uint32_t(state * ACTIONS + pick<ACTIONS>(policy + state * Pitch, draw));
  }

  INLINE uint32_t move(size_t pair, const int32_t& draw) const {
    return uint32_t(pair * SLOTS + pick<SLOTS>(move_thresholds + pair * MovePitch, draw));
  }

  INLINE uint32_t arrival(size_t pair, size_t move) const {
    return DENSE ? uint32_t(move - pair * SLOTS) : in_range(arrivals[move]);
  }

  INLINE void learn(size_t pair, size_t next_state, Real step_size, Real discount) const {
    learn(pair, rewards[place(pair)], next_state, step_size, discount);
  }

  INLINE void learn(size_t pair, Real reward, size_t next_state, Real step_size, Real discount) const {
    Real& q = q_values[place(pair)];
    q += step_size * (reward + discount * largest(q_values + next_state * Pitch) - q);
  }

  static INLINE size_t place(size_t pair) { return Pitch == ACTIONS ? pair : pair / ACTIONS * Pitch + pair % ACTIONS; }

  static INLINE uint32_t in_range(uint32_t state) { return state < STATES ? state : STATES - 1; }

 private:
  // How many of a row's thresholds are at or below a draw. Whatever they hold, the answer is under Width.
  template <size_t Width>
  static INLINE size_t pick(const int32_t* row, const int32_t& draw) {
    if constexpr (Width > 5) {
      // All ones if the threshold is at or below the draw. A comparison would become a branch, and be mispredicted.
      const int32_t passed = int32_t(uint32_t(row[Width / 2 - 1]) + ~uint32_t(draw)) >> 31;
      const size_t skipped = uint32_t(passed) & (Width / 2);
      return skipped + pick<Width - Width / 2>(row + skipped, draw);
#ifdef WITH_SSE
    } else if constexpr (Crowded && Width >= 4) {
      const __m128i above = _mm_cmpgt_epi32(_mm_loadu_si128(reinterpret_cast<const __m128i*>(row)), _mm_set1_epi32(draw));
      return uint32_t(__builtin_ctz(_mm_movemask_ps(_mm_castsi128_ps(above)) | 1 << (Width - 1)));
#endif
    } else {
      size_t above = 0;
      for (size_t i = 0; i + 1 != Width; ++i) above += is_below(draw, row[i]);
      return Width - 1 - above;
    }
  }

  static INLINE Real largest(const Real* row) {
#ifdef WITH_SSE
    if constexpr (Pitch == ACTIONS && ACTIONS >= (Crowded ? 4 : 12) && sizeof(Real) == 4) {
      const float* entries = reinterpret_cast<const float*>(row);
      __m128 best = _mm_loadu_ps(entries + ACTIONS - 4);
      for (size_t action = 0; action + 4 < ACTIONS; action += 4) best = _mm_max_ps(best, _mm_loadu_ps(entries + action));
      best = _mm_max_ps(best, _mm_movehl_ps(best, best));
      return _mm_cvtss_f32(_mm_max_ss(best, _mm_shuffle_ps(best, best, 1)));
    }
#endif
    Real best = row[0];
    for (size_t action = 1; action != ACTIONS; ++action) best = larger(best, row[action]);
    return best;
  }
};
