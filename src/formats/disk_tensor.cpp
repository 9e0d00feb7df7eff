#include "formats/disk_tensor.h"

#include <algorithm>
#include <filesystem>

#include "core/text.h"
#include "formats/staging.h"
#include "mutoscope/error.h"
#include "platform/pages.h"

namespace mutoscope {
namespace {

// A disk tensor is known by this deleter.
struct FilePages {
  void operator()(std::byte* /*memory*/) const { unmap_pages(start, bytes); }

  std::byte* start;
  size_t bytes;
};

}  // namespace

Tensor disk_tensor(const Shape& shape, const std::string& output) {
  const size_t bytes = element_count(shape) * sizeof(float);
  constexpr size_t kFewBytes = 256 << 10;
  if (bytes <= kFewBytes) return Tensor::zeros(shape);
  std::error_code error;
  const Staging staging(output.empty() ? std::string(std::filesystem::temp_directory_path(error) / "video") : output);
  const Descriptor file =
      Descriptor::open(staging.folder() + "/tensor", Descriptor::Mode::create, Descriptor::kPrivate);
  // The file loses its name at once, so that it can't outlast the process.
  std::filesystem::remove(staging.folder() + "/tensor", error);
  std::byte* start = file ? map_file_for_writing(file, bytes) : nullptr;
  if (start == nullptr) {
    throw RunError(concat(std::filesystem::path(staging.folder()).parent_path().string(), ": can't hold the ",
                          format_bytes(static_cast<double>(bytes)), " that must wait there: ", system_message(errno),
                          ". Choose an output with more room"));
  }
  return {std::shared_ptr<std::byte>(start, FilePages{start, bytes}), shape, DType::f32};
}

void drop_pages(const Tensor& tensor) {
  if (const FilePages* pages = std::get_deleter<FilePages>(tensor.memory())) discard_pages(pages->start, pages->bytes);
}

void copy_in_pieces(const Tensor& from, const Tensor& to, int axis) {
  for (const Span& piece : pieces_of(from, axis)) {
    copy_elements(from.slice(axis, piece.start, piece.stop()), to.slice(axis, piece.start, piece.stop()));
    drop_pages(from);
    drop_pages(to);
  }
}

void for_each_piece(const Tensor& tensor, const std::function<void(const Tensor&)>& take) {
  if (!tensor.is_contiguous() && tensor.rank() == 1) return take(convert(tensor, tensor.dtype()));
  if (!tensor.is_contiguous()) {
    for (int64_t i = 0; i < tensor.size(0); ++i) for_each_piece(tensor[i], take);
    return;
  }
  const Tensor flat = tensor.reshape({tensor.count()});
  for (const Span& piece : pieces_of(flat, 0)) {
    take(flat.slice(0, piece.start, piece.stop()));
    drop_pages(flat);
  }
}

std::vector<Span> pieces_of(const Tensor& tensor, int axis) {
  constexpr int64_t kPieceBytes = 1 << 20;
  const int64_t size = tensor.size(axis);
  const int64_t step = std::max<int64_t>(kPieceBytes * size / std::max<int64_t>(tensor.bytes(), 1), 1);
  std::vector<Span> pieces;
  for (int64_t start = 0; start < size; start += step) pieces.push_back({start, std::min(step, size - start)});
  return pieces;
}

}  // namespace mutoscope
