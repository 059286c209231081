/* One step of a compressed all-reduce or of an exact sum. Python writes it, and the host and the
 * device kernel read it, so it is C and includes nothing. */
#ifndef MS_CODEC_CODING_H
#define MS_CODEC_CODING_H

typedef enum { MS_REAL_FLOAT32, MS_REAL_FLOAT64, MS_REAL_FLOAT16, MS_REAL_BFLOAT16 } ms_real;

typedef enum {
  MS_CODEC_FLOAT16,
  MS_CODEC_BFLOAT16,
  MS_CODEC_INT8,
  MS_CODEC_ONE_BIT,
  MS_CODEC_TOP_K,
  MS_CODEC_EXACT_SUM
} ms_codec;

/* A compressor's step computes the following in float32. Any of the arrays may be absent.
 *
 *     value    = (input + residual + each arrival, decoded) / divisor
 *     encoded  = value, encoded
 *     residual = (value - encoded, decoded) * divisor, or zero where that is not finite
 *     output   = value, in a step that does not encode
 *
 * Sums of several ranks' values are multiplied by `scale`, so that they cannot overflow. A dense
 * codec encodes only values that are scaled in this way.
 *
 * With top-k, a step that encodes has no arrivals, and one that decodes has no input. */
typedef struct ms_coding {
  unsigned round;
  ms_codec codec;
  unsigned long long count; /* of elements */
  const void* input;
  float* residual;
  const char* arrivals; /* encoded, and end to end */
  unsigned long long arrival_bytes;
  unsigned arrival_count;
  unsigned divisor;
  char* encoded;
  void* output;
  ms_real input_type, output_type;
  float scale;                           /* a power of two, below 1 */
  int is_input_scaled, is_output_scaled; /* set for a node's partial sums, which stay scaled */
  int is_average;
  unsigned long long*
      alarm; /* the core sets this; raised if a float64 input does not fit float32 */

  /* For top-k. The host selects in one step, and a GPU in MS_SELECTION_PASSES. */
  unsigned kept, pass;
  void* workspace; /* must be zeroed before its first use */
} ms_coding;

enum { MS_SELECTION_PASSES = 9 };

/* The passes of an exact sum (exact_sum.hpp), whose `workspace` and `encoded` have MS_SUM_WORDS
 * words of 64 bits. A pass with an odd number takes one block of a GPU. */
enum {
  MS_SUM_ADD = 0,   /* workspace += input */
  MS_SUM_CARRY = 1, /* encoded = workspace, which becomes zero */
  MS_SUM_ROUND = 3, /* output = encoded, which is spoiled */
  MS_SUM_WORDS = 72
};

#endif
