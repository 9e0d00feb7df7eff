#include "batch/lettering.h"

#include <algorithm>
#include <utility>

#include "text/unicode.h"

namespace mutoscope {
namespace {

constexpr char kMissingLetter = 127;
constexpr int64_t kGlyphRows = 9;
constexpr int64_t kGlyphsInABand = 16;

// The bands hold ASCII from the space on. The last glyph is the box for a missing letter.
constexpr std::string_view kGlyphs =
    "..... ..#.. .#.#. ..... ..#.. ##..# .##.. ..#.. ...#. .#... ..... ..... ..... ..... ..... ....# "
    "..... ..#.. .#.#. .#.#. .#### ##..# #.#.. ..#.. ..#.. ..#.. ..#.. ..#.. ..... ..... ..... ....# "
    "..... ..#.. ..... ##### #.#.. ...#. #.#.. ..... .#... ...#. #.#.# ..#.. ..... ..... ..... ...#. "
    "..... ..#.. ..... .#.#. .###. ..#.. .#... ..... .#... ...#. .###. ##### ..... ##### ..... ..#.. "
    "..... ..#.. ..... ##### ..#.# .#... #.#.# ..... .#... ...#. #.#.# ..#.. ..... ..... ..... .#... "
    "..... ..... ..... .#.#. ####. #..## #..#. ..... ..#.. ..#.. ..#.. ..#.. ..#.. ..... .##.. #.... "
    "..... ..#.. ..... ..... ..#.. #..## .##.# ..... ...#. .#... ..... ..... ..#.. ..... .##.. #.... "
    "..... ..... ..... ..... ..... ..... ..... ..... ..... ..... ..... ..... .#... ..... ..... ..... "
    "..... ..... ..... ..... ..... ..... ..... ..... ..... ..... ..... ..... ..... ..... ..... ..... "

    ".###. ..#.. .###. ####. ...#. ##### ..##. ##### .###. .###. ..... ..... ..... ..... ..... .###. "
    "#...# .##.. #...# ....# ..##. #.... .#... ....# #...# #...# ..... ..... ...#. ..... .#... #...# "
    "#..## ..#.. ....# ....# .#.#. ####. #.... ...#. #...# #...# ..#.. ..#.. ..#.. ##### ..#.. ....# "
    "#.#.# ..#.. ...#. .###. #..#. ....# ####. ..#.. .###. .#### ..... ..... .#... ..... ...#. ...#. "
    "##..# ..#.. ..#.. ....# ##### ....# #...# .#... #...# ....# ..... ..... ..#.. ##### ..#.. ..#.. "
    "#...# ..#.. .#... ....# ...#. #...# #...# .#... #...# ...#. ..#.. ..#.. ...#. ..... .#... ..... "
    ".###. .###. ##### ####. ...#. .###. .###. .#... .###. .##.. ..... ..#.. ..... ..... ..... ..#.. "
    "..... ..... ..... ..... ..... ..... ..... ..... ..... ..... ..... .#... ..... ..... ..... ..... "
    "..... ..... ..... ..... ..... ..... ..... ..... ..... ..... ..... ..... ..... ..... ..... ..... "

    ".###. ..#.. ####. .###. ####. ##### ##### .###. #...# .###. ....# #...# #.... #...# #...# .###. "
    "#...# .#.#. #...# #...# #...# #.... #.... #...# #...# ..#.. ....# #..#. #.... ##.## ##..# #...# "
    "#.### #...# #...# #.... #...# #.... #.... #.... #...# ..#.. ....# #.#.. #.... #.#.# ##..# #...# "
    "#.#.# #...# ####. #.... #...# ####. ####. #..## ##### ..#.. ....# ##... #.... #.#.# #.#.# #...# "
    "#.### ##### #...# #.... #...# #.... #.... #...# #...# ..#.. #...# #.#.. #.... #...# #..## #...# "
    "#.... #...# #...# #...# #...# #.... #.... #...# #...# ..#.. #...# #..#. #.... #...# #..## #...# "
    ".#### #...# ####. .###. ####. ##### #.... .###. #...# .###. .###. #...# ##### #...# #...# .###. "
    "..... ..... ..... ..... ..... ..... ..... ..... ..... ..... ..... ..... ..... ..... ..... ..... "
    "..... ..... ..... ..... ..... ..... ..... ..... ..... ..... ..... ..... ..... ..... ..... ..... "

    "####. .###. ####. .#### ##### #...# #...# #...# #...# #...# ##### .###. #.... .###. ..#.. ..... "
    "#...# #...# #...# #.... ..#.. #...# #...# #...# #...# #...# ....# .#... #.... ...#. .#.#. ..... "
    "#...# #...# #...# #.... ..#.. #...# #...# #...# .#.#. .#.#. ...#. .#... .#... ...#. #...# ..... "
    "####. #...# ####. .###. ..#.. #...# #...# #.#.# ..#.. ..#.. ..#.. .#... ..#.. ...#. ..... ..... "
    "#.... #.#.# #.#.. ....# ..#.. #...# .#.#. #.#.# .#.#. ..#.. .#... .#... ...#. ...#. ..... ..... "
    "#.... #..#. #..#. ....# ..#.. #...# .#.#. ##.## #...# ..#.. #.... .#... ....# ...#. ..... ..... "
    "#.... .##.# #...# ####. ..#.. .###. ..#.. #...# #...# ..#.. ##### .###. ....# .###. ..... ..... "
    "..... ..... ..... ..... ..... ..... ..... ..... ..... ..... ..... ..... ..... ..... ..... ##### "
    "..... ..... ..... ..... ..... ..... ..... ..... ..... ..... ..... ..... ..... ..... ..... ..... "

    ".#... ..... #.... ..... ....# ..... ..##. ..... #.... ..#.. ...#. #.... .##.. ..... ..... ..... "
    "..#.. ..... #.... ..... ....# ..... .#... ..... #.... ..... ..... #.... ..#.. ..... ..... ..... "
    "..... .###. ####. .#### .#### .###. ####. .#### ####. .##.. ..##. #..#. ..#.. ##.#. ####. .###. "
    "..... ....# #...# #.... #...# #...# .#... #...# #...# ..#.. ...#. #.#.. ..#.. #.#.# #...# #...# "
    "..... .#### #...# #.... #...# ##### .#... #...# #...# ..#.. ...#. ###.. ..#.. #.#.# #...# #...# "
    "..... #...# #...# #.... #...# #.... .#... #...# #...# ..#.. ...#. #..#. ..#.. #.#.# #...# #...# "
    "..... .#### ####. .#### .#### .#### .#... .#### #...# .###. ...#. #...# .###. #.#.# #...# .###. "
    "..... ..... ..... ..... ..... ..... ..... ....# ..... ..... #..#. ..... ..... ..... ..... ..... "
    "..... ..... ..... ..... ..... ..... ..... .###. ..... ..... .##.. ..... ..... ..... ..... ..... "

    "..... ..... ..... ..... .#... ..... ..... ..... ..... ..... ..... ..##. ..#.. .##.. ..... ##### "
    "..... ..... ..... ..... .#... ..... ..... ..... ..... ..... ..... ..#.. ..#.. ..#.. ..... #...# "
    "####. .#### #.##. .#### ####. #...# #...# #...# #...# #...# ##### ..#.. ..#.. ..#.. .#... #...# "
    "#...# #...# ##..# #.... .#... #...# #...# #.#.# .#.#. #...# ...#. .#... ..#.. ...#. #.#.# #...# "
    "#...# #...# #.... .###. .#... #...# .#.#. #.#.# ..#.. #...# ..#.. ..#.. ..#.. ..#.. ...#. #...# "
    "#...# #...# #.... ....# .#... #...# .#.#. #.#.# .#.#. #...# .#... ..#.. ..#.. ..#.. ..... #...# "
    "####. .#### #.... ####. ..##. .#### ..#.. .#.#. #...# .#### ##### ..##. ..#.. .##.. ..... ##### "
    "#.... ....# ..... ..... ..... ..... ..... ..... ..... ....# ..... ..... ..#.. ..... ..... ..... "
    "#.... ....# ..... ..... ..... ..... ..... ..... ..... .###. ..... ..... ..... ..... ..... ..... ";
static_assert(kGlyphs.size() == (128 - ' ') * kGlyphRows * kLetterWidth);

bool is_inked(char letter, int64_t row, int64_t column) {
  const int64_t glyph = letter - ' ';
  const int64_t line = glyph / kGlyphsInABand * kGlyphRows + row;
  return kGlyphs[(line * kGlyphsInABand + glyph % kGlyphsInABand) * kLetterWidth + column] == '#';
}

char letter_for(char32_t code) {
  if (code >= ' ' && code < 127) return static_cast<char>(code);
  if (code >= 0x2010 && code <= 0x2015) return '-';
  if (code == 0x2018 || code == 0x2019) return '\'';
  if (code == 0x201c || code == 0x201d) return '"';
  return unicode::is_space(code) ? ' ' : kMissingLetter;
}

// Lines break at spaces, unless that would leave most of one empty.
std::vector<std::string> lines_of(std::string_view text, size_t width) {
  std::vector<std::string> lines;
  while (!text.empty()) {
    const size_t space = text.size() > width ? text.rfind(' ', width) : std::string_view::npos;
    const bool breaks_at_space = space != std::string_view::npos && space >= width / 4;
    lines.emplace_back(text.substr(0, breaks_at_space ? space : width));
    text.remove_prefix(lines.back().size() + (breaks_at_space ? 1 : 0));
  }
  return lines;
}

}  // namespace

std::string drawable(std::string_view text) {
  const std::string valid = unicode::made_valid(text);
  std::string letters;
  for (const std::string_view grapheme : unicode::graphemes(valid)) {
    // A decomposed letter starts with its base, and a ligature is several ASCII letters.
    const std::string parts = unicode::normalize(grapheme, unicode::Form::nfkd);
    for (bool is_first = true; const unicode::Character& part : unicode::characters(parts)) {
      if (std::exchange(is_first, false) || part.code < 127) letters += letter_for(part.code);
    }
  }
  return letters;
}

bool is_drawable(std::string_view text) { return drawable(text).find(kMissingLetter) == std::string::npos; }

std::vector<std::string> wrapped(const std::string& text, int64_t letters_in_a_line, int64_t most_lines) {
  constexpr std::string_view kCut = "...";
  std::vector<std::string> lines = lines_of(text, letters_in_a_line);
  for (int64_t kept = letters_in_a_line * most_lines / 2; std::ssize(lines) > most_lines && kept > 0; --kept) {
    if (2 * kept >= std::ssize(text)) continue;
    lines = lines_of(text.substr(0, kept).append(kCut).append(text.substr(text.size() - kept)), letters_in_a_line);
  }
  return lines;
}

void fill_box(const Tensor& canvas, const PixelBox& box, const Colour& colour) {
  const std::span<float> pixels = canvas.floats();
  const int64_t width = canvas.size(1);
  for (int64_t y = box.top; y < std::min(box.top + box.height, canvas.size(0)); ++y) {
    for (int64_t x = box.left; x < std::min(box.left + box.width, width); ++x)
      std::ranges::copy(colour, pixels.begin() + (y * width + x) * 3);
  }
}

void draw_text(const Tensor& canvas, std::string_view text, int64_t left, int64_t top, int64_t scale) {
  for (const char letter : text) {
    for (int64_t row = 0; row < kGlyphRows; ++row) {
      for (int64_t column = 0; column < kLetterWidth; ++column) {
        if (is_inked(letter, row, column))
          fill_box(canvas, {left + column * scale, top + row * scale, scale, scale}, {1, 1, 1});
      }
    }
    left += kLetterWidth * scale;
  }
}

}  // namespace mutoscope
