#pragma once

#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "core/tensor.h"

// These functions draw text with a small font of our own, since a user's ffmpeg may have none. A canvas is f32
// [height, width, 3] in 0..1.
namespace mutoscope {

// At scale 1, these are in pixels, with the spaces between letters and lines.
constexpr int64_t kLetterWidth = 6;
constexpr int64_t kLineHeight = 10;

// The result has one byte for each letter to draw. Accents are dropped, and a letter that the font lacks is a box.
std::string drawable(std::string_view text);
bool is_drawable(std::string_view text);
// `text` is drawable. If it needs too many lines, it loses its middle, since both of a label's ends tell takes apart.
std::vector<std::string> wrapped(const std::string& text, int64_t letters_in_a_line, int64_t most_lines);

using Colour = std::array<float, 3>;
struct PixelBox {
  int64_t left;
  int64_t top;
  int64_t width;
  int64_t height;
};

// Both draw only what lies on the canvas. The text is drawable, and comes out white.
void fill_box(const Tensor& canvas, const PixelBox& box, const Colour& colour);
void draw_text(const Tensor& canvas, std::string_view text, int64_t left, int64_t top, int64_t scale);

}  // namespace mutoscope
