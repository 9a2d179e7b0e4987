// What a translated simulator computes with. Each helper is defined for all its arguments, and gives what XLA gives.
// A choice that may be random takes no branch, which would be mispredicted.
#pragma once
#include "step.h"

#ifndef __CUDACC_RTC__
#include <cstring>
#include <initializer_list>
using std::atan2, std::cbrt, std::ceil, std::cos, std::exp, std::expm1, std::floor, std::fma, std::fmod, std::log;
using std::log1p, std::pow, std::rint, std::round, std::sin, std::sqrt, std::tan, std::tanh;
#endif

template <size_t Bytes> struct Integers;
template <> struct Integers<1> { using Bits = uint8_t; using Signed = int8_t; using Wrapping = uint32_t; };
template <> struct Integers<2> { using Bits = uint16_t; using Signed = int16_t; using Wrapping = uint32_t; };
template <> struct Integers<4> { using Bits = uint32_t; using Signed = int32_t; using Wrapping = uint32_t; };
template <> struct Integers<8> { using Bits = uint64_t; using Signed = int64_t; using Wrapping = uint64_t; };
template <class T> using Bits = typename Integers<sizeof(T)>::Bits;
template <class T> using Signed = typename Integers<sizeof(T)>::Signed;

template <class T> constexpr bool kIsReal = T(0.5) != T(0);
template <class T> constexpr bool kIsSigned = T(-1) < T(0);
template <class T> constexpr Bits<T> kBitCount = 8 * sizeof(T);
template <class T> constexpr Bits<T> kTopBit = Bits<T>(1) << (kBitCount<T> - 1);

template <class To, class From>
INLINE To from_bits(From x) {
  static_assert(sizeof(To) == sizeof(From));
  To same;
  memcpy(&same, &x, sizeof x);
  return same;
}

template <class T>
INLINE T choice(int32_t flag, T chosen, T other) {
#ifdef FOR_GPU
  return flag ? chosen : other;
#else
  const Bits<T> mask = Bits<T>(-flag), rest = from_bits<Bits<T>>(other);
  return from_bits<T>(Bits<T>(rest ^ ((from_bits<Bits<T>>(chosen) ^ rest) & mask)));
#endif
}

// Integers wrap, as only unsigned ones of full width may in C++.
template <class T>
INLINE auto wrapping(T x) {
  if constexpr (kIsReal<T>) return x;
  else return typename Integers<sizeof(T)>::Wrapping(x);
}

template <class T> INLINE T add(T x, T y) { return T(wrapping(x) + wrapping(y)); }
template <class T> INLINE T subtract(T x, T y) { return T(wrapping(x) - wrapping(y)); }
template <class T> INLINE T multiply(T x, T y) { return T(wrapping(x) * wrapping(y)); }
template <class T> INLINE T negate(T x) { return T(-wrapping(x)); }
template <class T> INLINE int32_t is_finite(T x) { return x - x == 0; }
template <class T> INLINE T sign(T x) { return choice(x > 0, T(1), choice(x < 0, T(-1), x)); }

template <class T>
INLINE T magnitude(T x) {
  if constexpr (kIsReal<T>) return from_bits<T>(from_bits<Bits<T>>(x) & ~kTopBit<T>);
  else return x < 0 ? negate(x) : x;
}

// These pass NaN on. With a constant y, they are one comparison.
template <class T>
INLINE T maximum(T x, T y) {
  if constexpr (kIsReal<T>) return y > x || y != y ? y : x;
  else return x > y ? x : y;
}

template <class T>
INLINE T minimum(T x, T y) {
  if constexpr (kIsReal<T>) return y < x || y != y ? y : x;
  else return x < y ? x : y;
}

// 1 in place of a divisor that would trap.
template <class T>
INLINE T safe_divisor(T x, T y) {
  return choice((y == 0) | (kIsSigned<T> & (x == T(kTopBit<T>)) & (y == T(-1))), T(1), y);
}

template <class T>
INLINE T divide(T x, T y) {
  if constexpr (kIsReal<T>) return x / y;
  else return choice(y == 0, T(-1), T(x / safe_divisor(x, y)));
}

template <class T>
INLINE T remainder_of(T x, T y) {
  if constexpr (kIsReal<T>) return fmod(x, y);
  else return choice(y == 0, x, T(x % safe_divisor(x, y)));
}

template <class T>
INLINE T power(T x, T y) {
  if constexpr (kIsReal<T>) return pow(x, y);
  T product = 1, square = x;
  for (Bits<T> bits = Bits<T>(y); bits; bits >>= 1, square = multiply(square, square))
    product = bits & 1 ? multiply(product, square) : product;
  return y >= 0 || x == 1 || x == T(-1) ? product : 0;
}

template <class T>
INLINE T shift_left(T x, T by) {
  return choice(Bits<T>(by) < kBitCount<T>, T(wrapping(x) << (by & (kBitCount<T> - 1))), T(0));
}

template <class T>
INLINE T shift_right_logical(T x, T by) {
  return choice(Bits<T>(by) < kBitCount<T>, T(Bits<T>(x) >> (by & (kBitCount<T> - 1))), T(0));
}

template <class T>
INLINE T shift_right_arithmetic(T x, T by) {
  return T(Signed<T>(x) >> minimum(Bits<T>(by), Bits<T>(kBitCount<T> - 1)));
}

// A real number that an integer cannot hold becomes the nearest that it can, and NaN becomes 0.
template <class To, class From>
INLINE To converted(From x) {
  if constexpr (kIsReal<From> && !kIsReal<To>) {
    constexpr To least = kIsSigned<To> ? To(kTopBit<To>) : 0, most = To(~least);
    constexpr From end = From(kTopBit<To>) * (kIsSigned<To> ? 1 : 2);
    return (x > From(least)) & (x < end) ? To(x) : x >= end ? most : x < 0 ? least : 0;
  } else {
    return To(x);
  }
}

// An integer that orders real numbers totally.
template <class T>
INLINE Signed<T> rank_of(T x) {
  const Signed<T> bits = from_bits<Signed<T>>(x);
  return choice(bits < 0, Signed<T>(bits ^ ~kTopBit<T>), bits);
}

template <class T> INLINE T exponential(T x) { return exp(x); }
template <class T> INLINE T logarithm(T x) { return log(x); }
template <class T> INLINE T log_plus_one(T x) { return log1p(x); }

// Nearly every random draw takes one of those three, and the C library's have no vector instructions. These are
// within two roundings. Like XLA's, they take a subnormal number for 0.
#ifndef FOR_GPU
// The first part has few enough bits for its multiples to be exact.
constexpr float kLn2High = 0x1.62ep-1f, kLn2Low = 0x1.0bfbe8p-15f;

// eˣ = 2ⁿ eʳ with |r| ≤ ½ ln 2, by Taylor's series.
INLINE float exponential(float x) {
  const float within = choice(x > -104.f, choice(x < 89.f, x, 89.f), -104.f), n = rint(within * 1.442695f);
  const float r = fma(n, -kLn2Low, fma(n, -kLn2High, within));
  float sum = 1.f / 5040;
  UNROLL for (const float term : {1.f / 720, 1.f / 120, 1.f / 24, 1.f / 6, 1.f / 2, 1.f, 1.f}) sum = fma(sum, r, term);
  // 2ⁿ itself may be out of range.
  const int32_t half = int32_t(n) >> 1, rest = int32_t(n) - half;
  return choice(x == x, sum * from_bits<float>((half + 127) << 23) * from_bits<float>((rest + 127) << 23), x);
}

// x = 2ⁿ (1 + f) with 1 + f within √2 of 1, and log(1 + f) = 2 artanh(s) with s = f / (2 + f).
INLINE float logarithm(float x) {
  const uint32_t bits = from_bits<uint32_t>(x);
  const int32_t twos = int32_t(bits - 0x3F3504F3) >> 23;
  const float n = float(twos), f = from_bits<float>(bits - (uint32_t(twos) << 23)) - 1, s = f / (2 + f), z = s * s;
  const float tail = z * fma(z, fma(z, fma(z, 2.f / 9, 2.f / 7), 2.f / 5), 2.f / 3);
  const float usual = fma(n, kLn2High, fma(n, kLn2Low, fma(s, tail - f, f)));
  const float odd = choice(magnitude(x) < 0x1p-126f, -INFINITY, choice(x < 0, NAN, x));
  return choice((x >= 0x1p-126f) & (x < INFINITY), usual, odd);
}

// What the sum 1 + x rounds away is put back.
INLINE float log_plus_one(float x) {
  const float sum = 1 + x;
  return logarithm(sum) + choice((sum > 0) & (sum < 0x1p24f), (x - (sum - 1)) / sum, 0.f);
}
#endif
