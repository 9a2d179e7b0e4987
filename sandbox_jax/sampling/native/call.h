// What the handler hands to the CPU's kernel, which is built for each size of game.
#pragma once
#include <cstddef>

// An array whose first axis runs over lanes: one for each path, or a single one that all paths share.
struct Buffer {
  void* data;
  size_t lanes, bytes;
};

// Inputs, then outputs. The states, the counts and Q are updated in place.
enum { kSpan, kSeeds, kConstants, kMoveThresholds, kArrivals, kPolicy, kRewards, kInputs };
enum { kStates = kInputs, kCounts, kQValues, kTrail, kBuffers };

// Returns null, or what went wrong.
const char* walk(const Buffer (&buffers)[kBuffers]);
