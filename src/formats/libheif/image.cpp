// The archive and the wheel use the system's libheif, so this calls nothing that 1.12 lacks.
#include <libheif/heif.h>

#include "core/stop.h"
#include "core/text.h"
#include "formats/heif.h"

namespace mutoscope {
namespace {

class LibheifImage final : public HeifImage {
 public:
  explicit LibheifImage(File file) : file_(std::move(file)) {
    if (!context_) throw std::bad_alloc();
    const std::string_view bytes = file_.contents();
    check(heif_context_read_from_memory_without_copy(context_.get(), bytes.data(), bytes.size(), nullptr));
    heif_image_handle* handle = nullptr;
    check(heif_context_get_primary_image_handle(context_.get(), &handle));
    handle_.reset(handle);
    if (std::min(heif_image_handle_get_width(handle), heif_image_handle_get_height(handle)) < 1)
      file_.refuse("is a damaged HEIC or AVIF image, with no size. Save it again");
  }

  std::pair<int64_t, int64_t> size() const override {
    return {heif_image_handle_get_width(handle_.get()), heif_image_handle_get_height(handle_.get())};
  }

  std::string decode(const std::stop_token& stop) const override {
    const std::unique_ptr<heif_decoding_options, decltype(&heif_decoding_options_free)> options(
        heif_decoding_options_alloc(), heif_decoding_options_free);
    if (!options) throw std::bad_alloc();
    // Left alone, libheif leaves a damaged tile blank. The options of 1.12 end before this field.
    if (options->version >= 3) options->strict_decoding = 1;
    std::stop_token watched = stop;
#if LIBHEIF_HAVE_VERSION(1, 19, 0)
    if (options->version >= 6) {
      options->progress_user_data = &watched;
      options->cancel_decoding = [](void* token) {
        return static_cast<std::stop_token*>(token)->stop_requested() ? 1 : 0;
      };
    }
#endif
    heif_image* decoded = nullptr;
    const heif_error outcome =
        heif_decode_image(handle_.get(), &decoded, heif_colorspace_RGB, heif_chroma_interleaved_RGBA, options.get());
    const std::unique_ptr<heif_image, decltype(&heif_image_release)> image(decoded, heif_image_release);
    throw_if_stopped(watched);
    check(outcome);
    const auto [width, height] = size();
    int stride = 0;
    const uint8_t* rows = heif_image_get_plane_readonly(decoded, heif_channel_interleaved, &stride);
    if (rows == nullptr || heif_image_get_width(decoded, heif_channel_interleaved) != width ||
        heif_image_get_height(decoded, heif_channel_interleaved) != height)
      file_.refuse("is a damaged HEIC or AVIF image, of another size than it says. Save it again");
    std::string rgba;
    rgba.reserve(width * height * 4);
    for (int64_t y = 0; y < height; ++y) rgba.append(reinterpret_cast<const char*>(rows + y * stride), width * 4);
    return rgba;
  }

  bool has_premultiplied_alpha() const override { return heif_image_handle_is_premultiplied_alpha(handle_.get()) != 0; }

 private:
  void check(const heif_error& error) const {
    if (error.code == heif_error_Ok) return;
    file_.refuse(concat("is not an image that libheif can read: ", quote(error.message),
                        ". Save it again, or as a JPEG or a PNG"));
  }

  File file_;  // libheif reads from its contents
  std::unique_ptr<heif_context, decltype(&heif_context_free)> context_{heif_context_alloc(), heif_context_free};
  std::unique_ptr<heif_image_handle, decltype(&heif_image_handle_release)> handle_{nullptr, heif_image_handle_release};
};

}  // namespace
}  // namespace mutoscope

extern "C" mutoscope::HeifImage* mutoscope_open_heif(const mutoscope::File& file) {
  return new mutoscope::LibheifImage(file);
}
