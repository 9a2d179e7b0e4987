// What a kernel is handed: the arrays that it reads, and then those that it updates in place.
#pragma once
#ifndef __CUDACC_RTC__
#include <cstddef>
#endif

// An array whose first axis runs over lanes: one for each path, or a single one that all paths share.
struct Buffer {
  void* data;
  size_t lanes, bytes;
};

// What a GPU's kernel, which gets bare addresses, is told of each buffer.
struct Extent {
  unsigned lanes, words_per_lane;
};

// The CPU's kernel, which is built for each size of game. Returns null, or what went wrong.
const char* run(const Buffer* buffers, size_t count);
