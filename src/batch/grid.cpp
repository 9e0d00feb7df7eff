#include "batch/grid.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <filesystem>

#include "batch/grid_cells.h"
#include "batch/lettering.h"
#include "core/stop.h"
#include "formats/frame_names.h"
#include "formats/video.h"

#include "settings/message.h"

namespace mutoscope {
namespace {

constexpr int64_t kMostGridTakes = 144;
constexpr int64_t kMostLabelLines = 4;
constexpr int64_t kGridGap = 4;
constexpr Colour kGridBackground{0.1F, 0.1F, 0.1F};
constexpr Colour kFailedBackground{0.45F, 0.08F, 0.08F};

// A cell has a label above a picture. All lengths are even, as H.264 needs, and in pixels.
struct GridLayout {
  int64_t grid_width() const { return columns * (width + kGridGap) + kGridGap; }
  int64_t grid_height() const { return rows * (label_height + height + kGridGap) + kGridGap; }
  int64_t left_of(int64_t cell) const { return kGridGap + cell % columns * (width + kGridGap); }
  int64_t top_of(int64_t cell) const { return kGridGap + cell / columns * (label_height + height + kGridGap); }

  int64_t columns = 1;
  int64_t rows = 1;
  int64_t width = 0;
  int64_t height = 0;
  int64_t label_height = 0;
  int64_t letter_scale = 1;
  std::vector<std::vector<std::string>> labels;  // Each label is some lines.
};

int64_t columns_for(int64_t count, int64_t wanted) {
  constexpr int64_t kLongestSide = 12;
  const bool is_a_table = wanted < count && wanted <= kLongestSide && count / wanted <= kLongestSide;
  if (is_a_table) return wanted;
  return count <= 3 ? count : static_cast<int64_t>(std::ceil(std::sqrt(count)));
}

// The pictures together stay within 4K, which players can show. Tiny ones grow, so that their labels have room.
GridLayout grid_layout_of(std::span<const TakeResult> takes, int64_t columns) {
  constexpr double kWidest = 3780;
  constexpr double kTallest = 2160;
  constexpr double kNarrowestCell = 192;
  GridLayout layout{.columns = columns_for(std::ssize(takes), columns)};
  layout.rows = ceil_div(std::ssize(takes), layout.columns);
  double width = 1;
  double height = 1;
  for (const TakeResult& take : takes) {
    if (!take.report) continue;
    width = std::max(width, static_cast<double>(take.report->width));
    height = std::max(height, static_cast<double>(take.report->height));
  }
  const double scale = std::min(
      {std::max(kNarrowestCell / width, 1.0), kWidest / (width * layout.columns), kTallest / (height * layout.rows)});
  layout.width = round_up(std::llround(std::max(width * scale, kNarrowestCell)), 2);
  layout.height = round_up(std::llround(std::max(height * scale, 2.0)), 2);
  layout.letter_scale = std::clamp<int64_t>((layout.width + 300) / 330, 1, 4);
  for (const TakeResult& take : takes) {
    const std::string text = drawable(concat(take.take.number, take.report ? ": " : " FAILED: ", take.take.label));
    const auto& lines = layout.labels.emplace_back(
        wrapped(text, layout.width / layout.letter_scale / kLetterWidth - 1, kMostLabelLines));
    layout.label_height = std::max(layout.label_height, (std::ssize(lines) * kLineHeight + 4) * layout.letter_scale);
  }
  return layout;
}

Tensor labelled_canvas(const GridLayout& layout, std::span<const TakeResult> takes) {
  Tensor canvas = Tensor::empty({layout.grid_height(), layout.grid_width(), 3});
  fill_box(canvas, {0, 0, layout.grid_width(), layout.grid_height()}, kGridBackground);
  for (int64_t cell = 0; cell < std::ssize(takes); ++cell) {
    const int64_t left = layout.left_of(cell);
    const int64_t top = layout.top_of(cell);
    const int64_t scale = layout.letter_scale;
    if (!takes[cell].report)
      fill_box(canvas, {left, top, layout.width, layout.label_height + layout.height}, kFailedBackground);
    for (int64_t line = 0; const std::string& text : layout.labels[cell])
      draw_text(canvas, text, left + 3 * scale, top + (3 + kLineHeight * line++) * scale, scale);
  }
  return canvas;
}

bool has_ending(const std::string& path, std::string_view ending) { return ascii_lowercase(path).ends_with(ending); }
bool is_one_image(const std::string& path) { return has_ending(path, ".png") && destination_of(path, 0) == path; }

// The grid has the highest rate of any take, and lasts as long as the longest.
VideoFormat grid_format_of(const std::string& path, const GridLayout& layout, std::span<const TakeResult> takes) {
  constexpr double kFastestGif = 50;
  double fps = 0;
  double seconds = 0;
  for (const TakeResult& take : takes) {
    if (!take.report) continue;
    fps = std::max(fps, *take.report->settings.fps);
    seconds = std::max(seconds, static_cast<double>(take.report->frames) / *take.report->settings.fps);
  }
  if (has_ending(path, ".gif")) fps = std::min(fps, kFastestGif);
  const int64_t frames = is_one_image(path) ? 1 : std::max<int64_t>(std::llround(seconds * fps), 1);
  return {layout.grid_width(), layout.grid_height(), frames, fps};
}

bool is_same_place(const std::string& one, const std::string& other) {
  namespace fs = std::filesystem;
  std::error_code error;
  const auto place_of = [&error](const std::string& path) {
    return fs::weakly_canonical(fs::absolute(target_of(destination_of(path, 0)), error), error);
  };
  return !place_of(one).empty() && place_of(one) == place_of(other);
}

}  // namespace

void check_grid(const std::string& path, std::span<const TakeResult> takes, std::span<const std::string> inputs,
                bool only_to_plan, const std::stop_token& stop) {
  if (std::ssize(takes) > kMostGridTakes) {
    throw InputError(concat(path, ": a grid shows at most ", kMostGridTakes, " takes, and the batch has ", takes.size(),
                            ". Make a smaller batch, or no grid"));
  }
  const auto is_its_ending = [&path](const char* ending) { return has_ending(path, ending); };
  if (std::ranges::none_of(std::array{".mp4", ".webm", ".gif", ".png"}, is_its_ending))
    throw InputError(path + ": a grid can't be written as that. End its name in .mp4, .webm, .gif or .png");
  for (const TakeResult& take : takes) {
    const Request& request = take.take.setup.request;
    if (!request.decode) throw InputError(message("{decode} leaves no frames for the grid. Leave out one of the two"));
    if (request.output.empty()) throw InputError(message("a grid is made of the takes' files, so it needs {output}"));
    if (is_same_place(path, request.output))
      throw InputError(concat(path, ": is also the output of take ", take.take.number, ". Give the grid another name"));
  }
  if (!only_to_plan) VideoWriter::check(path, {16, 16, 1, 16}, inputs, stop);
}

void write_grid(const std::string& path, std::span<const TakeResult> takes, int64_t columns,
                std::span<const std::string> inputs, const Observer& observer) {
  const GridLayout layout = grid_layout_of(takes, columns);
  const VideoFormat format = grid_format_of(path, layout, takes);
  VideoWriter::check(path, format, inputs, observer.stop);
  if (!std::ranges::all_of(takes, [](const TakeResult& take) { return is_drawable(take.take.label); }))
    notes_to(observer)("the grid's font has only Latin letters, so it shows others as boxes. Tell the takes by number");

  GridCells cells(path, layout.width, layout.height);
  for (int64_t cell = 0; cell < std::ssize(takes); ++cell) {
    if (takes[cell].report) cells.add(cell, *takes[cell].report, is_one_image(path), observer.stop);
  }
  const Tensor canvas = labelled_canvas(layout, takes);
  VideoWriter writer(path, format, {}, "", observer.stop);
  for (int64_t frame = 0; frame < format.frames; ++frame) {
    throw_if_stopped(observer.stop);
    for (int64_t cell = 0; cell < std::ssize(takes); ++cell) {
      if (!takes[cell].report) continue;
      const double seconds = (static_cast<double>(frame) + 0.5) / format.fps;
      cells.draw(cell, seconds, canvas, layout.left_of(cell), layout.top_of(cell) + layout.label_height);
    }
    writer.write(canvas.floats());
  }
  writer.publish();
}

}  // namespace mutoscope
