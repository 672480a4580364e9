/* subband's C API. A program that is built with this header works with every later version of the library.
 *
 * - A struct that the caller fills in starts with its own `size`, and zero is the default of every other field:
 *   `subband_item item = {.size = sizeof item, .path = "scene.jp2"};`. A null `options` pointer selects the defaults.
 * - `subband_info` and `subband_outcome` may gain trailing fields, so use them only through the library's pointers.
 *   `subband_channel`, `subband_tensor` and `subband_lookup_table` have no `size`, and never change.
 * - Any number of threads may use one handle concurrently. Each `_free` function accepts a null pointer.
 * - Every call is synchronous, on the device too, and retains no pointer to its arguments, except that the result of a
 *   decode into `out` points into that memory.
 * - A function that returns a handle through a pointer sets it to null if the whole call fails. */
#ifndef SUBBAND_H
#define SUBBAND_H

#include <stddef.h>
#include <stdint.h>

#include "subband/export.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Errors */

typedef int32_t subband_status;
enum {
  SUBBAND_OK,
  SUBBAND_INVALID_DATA,
  SUBBAND_TRUNCATED,
  SUBBAND_UNSUPPORTED,
  SUBBAND_LIMIT_EXCEEDED,
  SUBBAND_INVALID_ARGUMENT,
  SUBBAND_IO,
  SUBBAND_OUT_OF_MEMORY,
  SUBBAND_BACKEND_UNAVAILABLE,
  SUBBAND_UNSUPPORTED_BACKEND,
  SUBBAND_RESIDENT_OUTPUT_REQUIRES_CUDA,
  SUBBAND_DEVICE_FAILURE
};

/** Returns the message of this thread's last status other than SUBBAND_OK. It is valid until the next such status on
 *  this thread. */
SUBBAND_API const char* subband_error_message(void);

/** Returns the library's version, such as "0.1.0", as a static string. */
SUBBAND_API const char* subband_version(void);

/* Field values. They start at 1, because 0 selects the default. */

enum { SUBBAND_CPU = 1, SUBBAND_CUDA };
enum { SUBBAND_NHWC = 1, SUBBAND_NCHW };
enum {
  SUBBAND_UINT8 = 1,
  SUBBAND_UINT16,
  SUBBAND_INT16,
  SUBBAND_UINT32,
  SUBBAND_INT32,
  SUBBAND_INT64,
  SUBBAND_FLOAT16,
  SUBBAND_FLOAT32,
  SUBBAND_BFLOAT16
};
enum { SUBBAND_FORMAT_J2K = 1, SUBBAND_FORMAT_JP2, SUBBAND_FORMAT_JPH, SUBBAND_FORMAT_JXR, SUBBAND_FORMAT_JPEG };
enum { SUBBAND_CODER_HT = 1, SUBBAND_CODER_CLASSIC, SUBBAND_CODER_MIXED, SUBBAND_CODER_JXR, SUBBAND_CODER_JPEG };
enum { SUBBAND_GRAY = 1, SUBBAND_RGB, SUBBAND_YCBCR, SUBBAND_CMYK, SUBBAND_LAB };
enum { SUBBAND_ALPHA_STRAIGHT = 1, SUBBAND_ALPHA_PREMULTIPLIED };
enum {
  SUBBAND_COLOR_STORED = 1, /**< Keep the stored color space. By default, declared YCbCr is converted to RGB. */
  SUBBAND_COLOR_IS_YCBCR,   /**< Treat the samples as YCbCr, whatever the file declares, and convert them to RGB. */
  SUBBAND_COLOR_IS_RGB      /**< Treat the samples as RGB, whatever the file declares. */
};
enum { SUBBAND_NEAREST = 1, SUBBAND_BOX, SUBBAND_BILINEAR, SUBBAND_BICUBIC, SUBBAND_LANCZOS };
enum { SUBBAND_WINDOW_LINEAR = 1, SUBBAND_WINDOW_LINEAR_EXACT, SUBBAND_WINDOW_SIGMOID };

/* Value transforms (DICOM PS3.3 C.11) */

/** A Modality LUT or VOI LUT. Inputs beyond either end map to the entry at that end. */
typedef struct subband_lookup_table {
  /** 1 to 65536 entries. */
  const uint16_t* entries;
  size_t entry_count;
  /** The input that maps to the first entry. */
  int32_t first_input;
  /** The bit depth of the entries, by default 16. A VOI LUT's entries are divided by 2^bits - 1. */
  int32_t bits;
} subband_lookup_table;

/** Maps stored samples to modality values: sample * slope + intercept. */
typedef struct subband_rescale {
  size_t size;
  /** By default 1 and 0. */
  double slope, intercept;
  /** If set, it replaces `slope` and `intercept`. */
  const subband_lookup_table* table;
} subband_rescale;

/** Maps values to the range 0 to 1. */
typedef struct subband_window {
  size_t size;
  /** `width` must be at least 1 for the linear function, and above 0 for the others. */
  double center, width;
  /** SUBBAND_WINDOW_..., by default SUBBAND_WINDOW_LINEAR. */
  int32_t function;
  /** Whether the result is subtracted from 1, as MONOCHROME1 requires. */
  int32_t is_inverted;
  /** If set, it replaces `center`, `width` and `function`. */
  const subband_lookup_table* table;
} subband_window;

/* Sources and their headers */

/** A compressed image and its decoding parameters. Set only one of `data`, `path` and `read`. */
typedef struct subband_item {
  size_t size;
  const void* data;
  const char* path;
  /** Fills `into` with the `length` bytes at `offset`, and returns 0 on success. Any other value fails the item with
   *  SUBBAND_IO. Only the ranges that the request needs are read. The callback must be thread-safe. */
  int (*read)(void* context, uint64_t offset, void* into, size_t length);
  /** The first argument of `read`. */
  void* context;
  /** The size in bytes of the source behind `data` or `read`. */
  uint64_t length;
  /** The region to decode, in full-resolution pixels from the top left corner. Four zeros select the whole image. */
  int64_t x, y, width, height;
  /** The number of resolution levels to discard. Each halves the width and height. */
  int32_t reduce;
  /** The maximum number of quality layers to decode. By default all. */
  int32_t layers;
  /** SUBBAND_COLOR_... */
  int32_t color;
  /** Whether a truncated or corrupt file yields its decodable data and a warning, instead of an error. */
  int32_t partial;
  /** The tables of an abbreviated JPEG stream, such as TIFF's JPEGTables. */
  const void* tables;
  size_t tables_length;
  /** The remaining fields apply to the decoded pixels, in this order and before `mean` and `std`. With `rescale` or
   *  `window`, the result has the call's `dtype`, else the type of `out`, else SUBBAND_FLOAT32. */
  const subband_rescale* rescale;
  const subband_window* window;
  /** The size of the result. Two zeros keep the decoded size. */
  int64_t result_width, result_height;
  /** SUBBAND_NEAREST to SUBBAND_LANCZOS, by default SUBBAND_BILINEAR. SUBBAND_UINT8 results equal Pillow's. */
  int32_t resample;
  /** Whether to convert RGB to sRGB through the image's ICC profile, if it has one. */
  int32_t srgb;
} subband_item;

typedef struct subband_channel {
  int32_t bits;
  int32_t is_signed;
  /** SUBBAND_ALPHA_... if the channel is opacity, else 0. */
  int32_t alpha;
} subband_channel;

typedef struct subband_info {
  /** SUBBAND_FORMAT_... and SUBBAND_CODER_... */
  int32_t format, coder;
  /** The size, channels and type of a full decode with default settings. */
  int64_t width, height;
  int32_t channels, type;
  /** An array of `channels` entries. */
  const subband_channel* channel;
  /** The position of the top left pixel on the reference grid. `reduce` halves grid coordinates and rounds them up. */
  int64_t origin_x, origin_y;
  int64_t tile_width, tile_height;
  /** The maximum `reduce`, and the number of quality layers. */
  int32_t levels, layers;
  /** Whether the transforms are reversible, which lossless coding requires. */
  int32_t reversible;
  /** The stored color space, SUBBAND_GRAY to SUBBAND_LAB, or 0 if it is unknown. */
  int32_t color_space;
  const uint8_t* icc;
  size_t icc_length;
} subband_info;

/** Parses the headers of `item` and decodes no samples. The caller frees `*info` with `subband_info_free`. */
SUBBAND_API subband_status subband_read_info(const subband_item* item, const subband_info** info);
SUBBAND_API void subband_info_free(const subband_info* info);

/* Results */

/** A contiguous array of images in C order. */
typedef struct subband_tensor {
  void* data;
  /** (images, height, width, channels) for SUBBAND_NHWC, and (images, channels, height, width) for SUBBAND_NCHW. */
  int64_t shape[4];
  int32_t type, layout;
  /** SUBBAND_CPU or SUBBAND_CUDA, and the CUDA device ordinal. */
  int32_t device, device_index;
} subband_tensor;

enum { SUBBAND_LOST_METADATA = 1, SUBBAND_LOST_MARKER_SEGMENTS = 2, SUBBAND_LOST_TRAILING_DATA = 4 };

/** The result of one item. The `subband_result` owns all that it points to, except the caller's `out`. */
typedef struct subband_outcome {
  subband_status status;
  /** The error message, and the warnings with one per line. Each is "" if there is none. */
  const char* message;
  const char* warnings;
  /** The item's samples, on the decoder's device, or its encoded file, on the host. Null after a failure. */
  void* data;
  size_t length;
  /** After decoding: the tensor of all items with this shape, type and color space, and this item's index in it.
   *  Otherwise, and after a failure, null and 0. */
  const subband_tensor* tensor;
  size_t row;
  /** After transcoding: SUBBAND_LOST_... flags for the non-pixel data that the source has and the copy lacks. */
  uint64_t lost;
} subband_outcome;

/** The outcomes of one call, and their memory. It may outlive its decoder or encoder.
 *
 *  `subband_decode`, `subband_encode` and `subband_transcode` return SUBBAND_OK if every item succeeded, and otherwise
 *  the status of the first failed item. The other items keep their outcomes, so free `*result` whatever the status.
 *  It is null only if the whole call failed. */
typedef struct subband_result subband_result;

/** Returns the outcome of item `index`, which is valid until `result` is freed, or null if there is no such item. */
SUBBAND_API const subband_outcome* subband_result_outcome(const subband_result* result, size_t index);
SUBBAND_API void subband_result_free(subband_result* result);

/* These are defined in dlpack.h, which you may include before or after this header. */
struct DLManagedTensorVersioned;
struct DLManagedTensor;

/** Exports the tensor that holds item `index` without copying it. The consumer calls the deleter of `*tensor`, and the
 *  samples stay valid until then, even after `result` is freed; the caller must keep the memory of `out` alive.
 *  Returns SUBBAND_INVALID_ARGUMENT if the item has no tensor. The second form is for consumers before DLPack 1.0. */
SUBBAND_API subband_status subband_result_dlpack(const subband_result* result, size_t index,
                                                 struct DLManagedTensorVersioned** tensor);
SUBBAND_API subband_status subband_result_dlpack_unversioned(const subband_result* result, size_t index,
                                                             struct DLManagedTensor** tensor);

/* Decoding */

/** The options of a decoder or an encoder. */
typedef struct subband_options {
  size_t size;
  /** The location of decoded samples and of pictures to encode: SUBBAND_CPU (the default) or SUBBAND_CUDA, and the CUDA
   *  device ordinal. */
  int32_t device, device_index;
  /** The backend that runs the kernels: SUBBAND_CPU or SUBBAND_CUDA. By default the faster one for each call. */
  int32_t backend;
  /** The maximum number of host threads for each call. By default all that are available to the process. */
  int32_t threads;
  /** The maximum device memory for intermediate data. By default a quarter of the device's free memory. */
  uint64_t scratch_bytes;
  /** The maximum size of the outputs that the library allocates for one call. By default 8 GiB. */
  uint64_t output_bytes;
} subband_options;

typedef struct subband_decoder subband_decoder;

/** Creates a decoder, which the caller frees with `subband_decoder_free`. Fails if the device or backend is
 *  unusable. */
SUBBAND_API subband_status subband_decoder_new(const subband_options* options, subband_decoder** decoder);
SUBBAND_API void subband_decoder_free(subband_decoder* decoder);

typedef struct subband_decode_options {
  size_t size;
  /** Caller-owned memory to decode into, on the decoder's device. Row i receives item i, and is zeroed if the item
   *  fails or has another shape or type. Its `type` defaults to `dtype` or SUBBAND_UINT8, its `layout` to the field
   *  below, and its `device` to the decoder's. */
  const subband_tensor* out;
  /** A cudaStream_t. `out` is written only after the work that is already queued on this stream, or by default on any
   *  stream of the device. */
  void* stream;
  /** SUBBAND_NHWC by default. */
  int32_t layout;
  /** SUBBAND_INT32, SUBBAND_FLOAT16, SUBBAND_BFLOAT16 or SUBBAND_FLOAT32. By default the stored type. */
  int32_t dtype;
  /** A floating-point output is (sample - mean) / std. Each array has one value per channel, or one for all. */
  const float* mean;
  size_t mean_count;
  const float* std;
  size_t std_count;
} subband_decode_options;

/** Decodes `count` items as one batch into `*result`. `result` may be null if `options->out` is set. */
SUBBAND_API subband_status subband_decode(const subband_decoder* decoder, const subband_item* items, size_t count,
                                          const subband_decode_options* options, subband_result** result);

/* Encoding and transcoding */

typedef struct subband_encoder subband_encoder;

/** Creates an encoder, which the caller frees with `subband_encoder_free`. Fails if the backend is unusable. */
SUBBAND_API subband_status subband_encoder_new(const subband_options* options, subband_encoder** encoder);
SUBBAND_API void subband_encoder_free(subband_encoder* encoder);

/** Caller-owned samples to encode, on the encoder's device. They are read in place. */
typedef struct subband_picture {
  size_t size;
  /** The address of the top left pixel's first channel. */
  const void* data;
  int64_t width, height;
  /** By default 1. */
  int64_t channels;
  /** Strides in bytes, which may be negative. The default is contiguous rows of interleaved channels. Setting
   *  `channel_stride` requires `pixel_stride`, and a negative `pixel_stride` requires `row_stride`. */
  int64_t row_stride, pixel_stride, channel_stride;
  /** An integer type. SUBBAND_UINT8 by default. */
  int32_t type;
  /** The bit depth, such as 12 for 12-bit data in 16-bit words. By default the word size. A sample outside this depth
   *  fails the item. `quality` refers to this range, and by default to the range that the samples use. */
  int32_t bits;
  /** SUBBAND_GRAY to SUBBAND_LAB. By default that of `icc`, else RGB for three or four channels, else gray. */
  int32_t color_space;
  /** SUBBAND_ALPHA_... if the last channel is opacity. */
  int32_t alpha;
  const void* icc;
  size_t icc_length;
} subband_picture;

/** The default is lossless HTJ2K in a JPH file. */
typedef struct subband_encode_options {
  size_t size;
  /** SUBBAND_FORMAT_JPH, _JP2 or _J2K, and SUBBAND_CODER_HT or _CLASSIC. JP2 implies classic. */
  int32_t format, coder;
  /** Either selects lossy coding: a quality of 1 to 100, or the maximum bits per pixel of the whole file. */
  double quality, bpp;
  /** The numbers of quality layers and of resolutions (DWT levels + 1). By default 1 and 6. */
  int32_t layers, resolutions;
  /** By default 1024 x 1024 in a JPH file; in other formats one tile, up to 2^27 samples. */
  int64_t tile_width, tile_height;
  /** Whether to write tile-part lengths (TLM) and packet lengths (PLT), which speed up region reads. A JPH file
   *  always has both. */
  int32_t tlm, plt;
  /** As in `subband_decode_options`, for pictures on the device. */
  void* stream;
} subband_encode_options;

/** Encodes `count` pictures as one batch. The `data` of each outcome in `*result` is a file in host memory. */
SUBBAND_API subband_status subband_encode(const subband_encoder* encoder, const subband_picture* pictures, size_t count,
                                          const subband_encode_options* options, subband_result** result);

typedef struct subband_transcode_options {
  size_t size;
  /** 1 to 100 for a lossy copy. By default the copy decodes to the source's component samples. */
  double quality;
  /** SUBBAND_FORMAT_JPH (the default), _JP2, _J2K for a raw codestream, or _JXR to wrap a raw JPEG XR codestream in a
   *  file. */
  int32_t format;
  /** Whether to decode and compare each source and its copy. An exact copy that differs fails its item. */
  int32_t verify;
  /** Whether a container will declare the color space. It allows a raw codestream that would be misread alone. */
  int32_t container_has_color;
  /** Must be 0. */
  int32_t reserved;
  /** SUBBAND_CODER_HT, or _CLASSIC for a Part 1 copy. JP2 implies classic. */
  int32_t coder;
  /** The range that `quality` refers to, in bits. By default the range that the samples use. */
  int32_t bits;
} subband_transcode_options;

/** Transcodes `count` JPEG, JPEG 2000 or JPEG XR items to HTJ2K or Part 1. Besides its source, an item may set only
 *  `color` and `tables`. An outcome's `warnings` list the differences from the source. */
SUBBAND_API subband_status subband_transcode(const subband_encoder* encoder, const subband_item* items, size_t count,
                                             const subband_transcode_options* options, subband_result** result);

#ifdef __cplusplus
}
#endif

#endif
