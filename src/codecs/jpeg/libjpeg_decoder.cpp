// All calls to libjpeg-turbo. Its callbacks throw C++ exceptions through its frames, which have unwind tables.
#include <algorithm>
#include <array>
#include <cstdio>
#include <cstring>
#include <memory>
#include <numeric>

// jpeglib.h needs <cstdio>, and jerror.h needs jpeglib.h.
#include <jpeglib.h>

#include <jerror.h>

#include "base/arena.h"
#include "base/fail.h"
#include "base/interrupt.h"
#include "base/text.h"
#include "codecs/jpeg/decode_job.h"
#include "codecs/jpeg/errors.h"
#include "codecs/jpeg/huffman_tables.h"
#include "codecs/jpeg/stray_bytes.h"

#ifndef LIBJPEG_TURBO_VERSION
#error "Other implementations of libjpeg give other samples than the kernels do."
#endif

namespace subband::jpeg {
namespace {

struct DefaultTable {
  uint8_t bytes[kMaxCodeLength + 256];
  size_t size;
};

class LibjpegDecoder {
 public:
  // The constructor delegates, so that the destructor runs if libjpeg throws during initialization.
  explicit LibjpegDecoder(const DecodeJob& job) : LibjpegDecoder(&job) {
    state_.err = jpeg_std_error(&errors_);
    state_.client_data = this;
    errors_.error_exit = [](j_common_ptr state) { throw get_decoder(state).make_last_error(); };
    errors_.emit_message = [](j_common_ptr state, int level) {
      if (level < 0) get_decoder(state).handle_warning();
    };
    jpeg_create_decompress(&state_);
    // A memory limit from the JPEGMEM environment variable would make valid progressive streams fail.
    state_.mem->max_memory_to_use = 0;
    source_.init_source = source_.term_source = [](j_decompress_ptr) {};
    source_.fill_input_buffer = [](j_decompress_ptr state) -> boolean {
      get_decoder(state).supply_bytes_from(get_decoder(state).supplied_end_);
      return TRUE;
    };
    source_.skip_input_data = [](j_decompress_ptr state, long count) {
      get_decoder(state).skip_bytes(std::max(count, 0L));
    };
    source_.resync_to_restart = jpeg_resync_to_restart;
    state_.src = &source_;
    progress_.progress_monitor = [](j_common_ptr state) { get_decoder(state).record_progress(); };
    state_.progress = &progress_;
  }
  ~LibjpegDecoder() { jpeg_destroy_decompress(&state_); }
  LibjpegDecoder(const LibjpegDecoder&) = delete;
  LibjpegDecoder& operator=(const LibjpegDecoder&) = delete;

  // libjpeg cannot continue after an error, so for `partial` this decodes the valid prefix of the stream again.
  static std::string decode(const DecodeJob& job, int16_t* coefficients) {
    LibjpegDecoder decoder(job);
    try {
      return decoder.read_coefficients(coefficients);
    } catch (const Error& error) {
      if (!is_corruption(error) || decoder.valid_prefix_size_ == 0) throw;
      decoder.report_corruption(error);
    }
    jpeg_abort_decompress(&decoder.state_);
    DecodeJob prefix_job = job;
    prefix_job.bytes = job.bytes.first(decoder.valid_prefix_size_);
    LibjpegDecoder prefix_decoder(prefix_job);
    prefix_decoder.read_coefficients(coefficients);
    return decoder.warning_;
  }

  std::string read_coefficients(int16_t* coefficients) {
    read_header();
    ArenaScope arena;
    for (uint32_t c = 0; c < job_.component_count; ++c) {
      const Component& component = job_.components[c];
      arrays_[c] = {arena.allocate<JBLOCKROW>(component.block_rows), component.block_columns, 0};
      auto* const blocks =
          reinterpret_cast<JBLOCKROW>(coefficients + component.coefficient_offset + kBlockCoefficients);
      for (size_t row = 0; row < component.block_rows; ++row)
        arrays_[c].rows[row] = blocks + (row * component.block_columns);
    }
    install_coefficient_arrays();
    jpeg_read_coefficients(&state_);
    for (uint32_t c = 0; c < job_.component_count; ++c) {
      arrays_[c].clear_up_to(arrays_[c].rows.size());
      const JQUANT_TBL* const quantization_table = state_.comp_info[c].quant_table;
      for (size_t i = 0; i < kBlockCoefficients; ++i)
        coefficients[job_.components[c].coefficient_offset + i] =
            static_cast<int16_t>(quantization_table != nullptr ? quantization_table->quantval[i] : 0);
    }
    return finish_decoding();
  }

 private:
  explicit LibjpegDecoder(const DecodeJob* job) : job_(*job) {}

  // Rows are zeroed on first access, so that they are still cached when libjpeg writes coefficients.
  struct CoefficientArray {
    std::span<JBLOCKROW> rows;
    uint32_t columns = 0;
    size_t cleared_row_count = 0;

    void clear_up_to(size_t end) {
      for (; cleared_row_count < end; ++cleared_row_count)
        std::memset(rows[cleared_row_count], 0, columns * sizeof(JBLOCK));
    }
  };

  static LibjpegDecoder& get_decoder(auto* state) { return *static_cast<LibjpegDecoder*>(state->client_data); }

  // Called between rows, and before the segments that follow a scan.
  void record_progress() {
    // `Interrupt::check` reads the clock, which takes as long as decoding a short row.
    constexpr size_t kMinCoefficientsForInterruptCheck = 1 << 19;
    if (job_.coefficient_count > kMinCoefficientsForInterruptCheck) Interrupt::check();
    // A scan of a few bytes can visit every block.
    constexpr int kMaxScans = 500;
    if (state_.input_scan_number > kMaxScans)
      fail(ErrorCode::limit_exceeded, "the JPEG stream has over {} scans by byte {}", kMaxScans, get_offset());
    valid_prefix_size_ = get_offset() - (state_.unread_marker != 0 ? 2 : 0);
  }

  // Makes libjpeg decode directly into `arrays_`. It requests one virtual array for each component, in order.
  void install_coefficient_arrays() const {
    state_.mem->request_virt_barray = [](j_common_ptr state, int, boolean, JDIMENSION columns, JDIMENSION rows,
                                         JDIMENSION) {
      CoefficientArray& array = get_decoder(state).arrays_[get_decoder(state).requested_array_count_++];
      if (columns != array.columns || rows != array.rows.size()) throw_frame_header_changed();
      return reinterpret_cast<jvirt_barray_ptr>(&array);
    };
    state_.mem->access_virt_barray = [](j_common_ptr, jvirt_barray_ptr handle, JDIMENSION first, JDIMENSION count,
                                        boolean) {
      CoefficientArray& array = *reinterpret_cast<CoefficientArray*>(handle);
      array.clear_up_to(first + count);
      return &array.rows[first];
    };
  }

  [[noreturn]] static void throw_frame_header_changed() {
    fail(ErrorCode::invalid_data, "the JPEG stream's frame header has changed since it was first read");
  }

  void read_header() {
    if (!job_.tables.empty()) {
      set_input(job_.tables);
      try {
        if (jpeg_read_header(&state_, FALSE) != JPEG_HEADER_TABLES_ONLY)
          fail(ErrorCode::invalid_data, "it has a scan before byte {}", get_offset());
      } catch (const Error& error) {
        throw_invalid_tables(error);
      }
    }
    set_input(job_.bytes);
    jpeg_read_header(&state_, TRUE);
    if (state_.image_width != job_.width || state_.image_height != job_.height ||
        std::cmp_not_equal(state_.num_components, job_.component_count)) {
      throw_frame_header_changed();
    }
  }

  void set_input(std::span<const uint8_t> bytes) {
    bytes_ = bytes;
    supply_bytes_from(0);
  }

  // With 512 bytes or more, libjpeg-turbo takes a fast path that silently decodes an invalid code as zero.
  void supply_bytes_from(size_t offset) {
    constexpr size_t kMaxChunkBytes = 511;
    static constexpr JOCTET kEndMarker[] = {0xFF, JPEG_EOI};
    is_past_end_ = offset >= bytes_.size();
    supplied_end_ = std::min(offset + kMaxChunkBytes, bytes_.size());
    // `get_offset` must not point inside a marker.
    if (supplied_end_ > offset + 1 && bytes_[supplied_end_ - 1] == 0xFF) --supplied_end_;
    source_.next_input_byte = is_past_end_ ? kEndMarker : &bytes_[offset];
    source_.bytes_in_buffer = is_past_end_ ? sizeof kEndMarker : supplied_end_ - offset;
  }

  void skip_bytes(size_t count) { supply_bytes_from(get_offset() + count); }

  [[nodiscard]] size_t get_offset() const { return supplied_end_ - (is_past_end_ ? 0 : source_.bytes_in_buffer); }

  [[nodiscard]] Error make_last_error() {
    if (errors_.msg_code == JERR_OUT_OF_MEMORY) return {ErrorCode::out_of_memory, "out of host memory"};
    if (is_past_end_) return make_truncation_error(bytes_.size());
    if (errors_.msg_code == JERR_NO_QUANT_TABLE) return make_missing_quantization_table_error(get_offset());
    char text[JMSG_LENGTH_MAX];
    errors_.format_message(reinterpret_cast<j_common_ptr>(&state_), text);
    return make_corruption_error(errors_.msg_code == JWRN_HIT_MARKER ? ErrorCode::truncated : ErrorCode::invalid_data,
                                 get_offset(), text);
  }

  void report_corruption(const Error& error) {
    if (!job_.allow_corrupt_data) throw error;
    if (warning_.empty()) warning_ = format_partial_warning(error);
  }

  // Bytes that remain after a scan indicate corruption, unless they are padding.
  void handle_warning() {
    const int code = errors_.msg_code;
    if (code == JWRN_ADOBE_XFORM || code == JWRN_JFIF_MAJOR || code == JWRN_NOT_SEQUENTIAL) return;
    if (code == JWRN_EXTRANEOUS_DATA) {
      // Zeros are valid codes. A run longer than libjpeg's read-ahead was decoded as data, as in a zero-filled file.
      constexpr size_t kMinZeroFillBytes = 16;
      const size_t extraneous_count = std::min<size_t>(errors_.msg_parm.i[0], get_offset());
      if (state_.input_scan_number == 0) {
        if (header_warning_.empty() && !ends_in_zeros(extraneous_count))
          header_warning_ = format_stray_warning(get_offset() - extraneous_count, extraneous_count);
        return;
      }
      has_padding_ = ends_in_zeros(extraneous_count) && !ends_in_zeros(extraneous_count + kMinZeroFillBytes);
      if (has_padding_) return;
    }
    report_corruption(make_last_error());
  }

  [[nodiscard]] bool ends_in_zeros(size_t count) const {
    return count <= get_offset() &&
           std::cmp_equal(std::ranges::count(bytes_.first(get_offset()).last(count), 0), count);
  }

  // Without EOI, a stream is complete only if no further scan or data could follow.
  std::string finish_decoding() {
    bool is_complete = !is_past_end_ || state_.arith_code == FALSE;
    bool lacks_scans = false;
    for (uint32_t c = 0; c < job_.component_count; ++c) {
      is_complete &= state_.comp_info[c].quant_table != nullptr;
      lacks_scans |= state_.coef_bits != nullptr && std::ranges::count(state_.coef_bits[c], 0) != DCTSIZE2;
    }
    if (!is_complete || (lacks_scans && (is_past_end_ || has_padding_)))
      report_corruption(make_truncation_error(bytes_.size()));
    if (!warning_.empty()) return warning_;
    // T.81 allows missing scans, but a truncated file with an appended EOI looks the same.
    if (lacks_scans) return "the progressive JPEG stream ends before its scans have coded every coefficient bit";
    if (!is_past_end_) return header_warning_;
    return format_missing_end_warning(bytes_.size());
  }

  const DecodeJob& job_;
  jpeg_decompress_struct state_{};
  jpeg_error_mgr errors_{};
  jpeg_source_mgr source_{};
  jpeg_progress_mgr progress_{};
  std::span<const uint8_t> bytes_;
  size_t supplied_end_ = 0;
  // The number of bytes that libjpeg has consumed without an error, or 0 before the first scan.
  size_t valid_prefix_size_ = 0;
  bool is_past_end_ = false;
  bool has_padding_ = false;
  CoefficientArray arrays_[kMaxComponents];
  size_t requested_array_count_ = 0;
  std::string warning_;
  std::string header_warning_;
};

}  // namespace

std::span<const uint8_t> get_default_huffman_table(uint32_t table_class, uint32_t destination) {
  static const auto kTables = [] {
    jpeg_error_mgr errors{};
    jpeg_compress_struct state{};
    const std::unique_ptr<jpeg_compress_struct, decltype(&jpeg_destroy_compress)> owner(&state, jpeg_destroy_compress);
    state.err = jpeg_std_error(&errors);
    errors.error_exit = [](j_common_ptr) { fail(ErrorCode::out_of_memory, "out of host memory"); };
    jpeg_create_compress(&state);
    state.in_color_space = JCS_GRAYSCALE;
    state.input_components = 1;
    jpeg_set_defaults(&state);
    std::array<DefaultTable, 4> tables{};
    for (size_t i = 0; i < tables.size(); ++i) {
      const JHUFF_TBL& table = *(i < 2 ? state.dc_huff_tbl_ptrs : state.ac_huff_tbl_ptrs)[i % 2];
      const auto code_counts = std::span(table.bits).subspan<1>();
      std::ranges::copy(table.huffval, std::ranges::copy(code_counts, tables[i].bytes).out);
      tables[i].size = std::accumulate(code_counts.begin(), code_counts.end(), code_counts.size());
    }
    return tables;
  }();
  const DefaultTable& table = kTables[(2 * table_class) + destination];
  return {table.bytes, table.size};
}

std::string read_coefficients(const DecodeJob& job, int16_t* coefficients) {
  return decode_despite_stray_bytes(
      job, [&](const DecodeJob& attempt) { return LibjpegDecoder::decode(attempt, coefficients); });
}

}  // namespace subband::jpeg
