#include <array>
#include <cmath>

#include "core/text.h"
#include "engine/images.h"
#include "formats/clip.h"
#include "formats/exif.h"
#include "formats/ffmpeg.h"
#include "formats/frames.h"
#include "formats/heif.h"
#include "formats/process.h"
#include "formats/resize.h"
#include "formats/video.h"
#include "platform/module.h"
#include "support.h"

namespace mutoscope {
namespace {

using namespace std::string_literals;

// Frame n is a grey of level 20n.
constexpr std::string_view kRamp = "-f lavfi -i color=s=32x16:r=10:d=1,format=gray,geq=lum=20*N,format=rgb24 ";

// In levels, from an image to the 8 bits that it should have.
float largest_error(const Tensor& image, const Tensor& levels) {
  if (image.shape() != levels.shape()) return INFINITY;
  const std::vector<float> got = values_of(image);
  const std::vector<float> wanted = values_of(levels);
  float largest = 0;
  for (size_t i = 0; i < got.size(); ++i)
    largest = std::max(largest, std::abs(static_cast<float>(level_of_value(got[i])) - wanted[i]));
  return largest;
}

// Upright bars of these colours, in an image of levels from 0 to 255.
constexpr std::array<std::array<float, 3>, 4> kBars{{{200, 30, 40}, {20, 190, 60}, {240, 240, 240}, {16, 16, 90}}};

std::vector<float> bars(int64_t width, int64_t height) {
  std::vector<float> levels(width * height * 3);
  for (int64_t i = 0; i < std::ssize(levels); ++i) levels[i] = kBars[i / 3 % width * 4 / width][i % 3];
  return levels;
}

// The planes of yuv420p, by the standards' own formulas.
std::string coded_bars(int64_t width, int64_t height, bool bt709, bool full_range) {
  const double red = bt709 ? 0.2126 : 0.299;
  const double blue = bt709 ? 0.0722 : 0.114;
  const double luma_scale = full_range ? 1 : 219.0 / 255;
  const double chroma_scale = full_range ? 0.5 : 112.0 / 255;
  std::string planes;
  for (const int plane : {0, 1, 2}) {
    const int64_t side = plane == 0 ? 1 : 2;
    for (int64_t i = 0; i < width * height / (side * side); ++i) {
      const auto [r, g, b] = kBars[i * side % width * 4 / width];
      const double luma = red * r + (1 - red - blue) * g + blue * b;
      const std::array levels{(full_range ? 0 : 16) + luma_scale * luma, 128 + chroma_scale * (b - luma) / (1 - blue),
                              128 + chroma_scale * (r - luma) / (1 - red)};
      planes += static_cast<char>(std::lround(levels[plane]));
    }
  }
  return planes;
}

// In the middle of each bar.
float drift_of(const Tensor& image) {
  float largest = 0;
  for (int64_t bar = 0; bar < 4; ++bar) {
    const Tensor pixel = image[image.size(0) / 2][image.size(1) * (2 * bar + 1) / 8];
    largest = std::max(largest, largest_error(pixel, Tensor::from(kBars[bar], {3})));
  }
  return largest;
}

class Frames : public testing::Test {
 protected:
  // The last word names the output, whose path is returned.
  std::string make(const std::string& arguments) const {
    std::istringstream words(arguments);
    std::vector<std::string> command{find_ffmpegs()[0], "-loglevel", "error"};
    for (std::string word; words >> word;) command.push_back(word);
    Process(command, folder.path(), {}).finish();
    return folder.path() + "/" + command.back();
  }

  TemporaryFolder folder;
};

TEST_F(Frames, AnImageIsOneFrameWhateverItsNameAndTheRate) {
  for (const char* name : {"a.ppm", "-i", "frame%03d.png", "concat:a|b", "pipe:0", "it's a *.jpg"}) {
    const std::string path = folder.write(name, "P6\n2 1\n255\n\xff\0\0\0\x33\xff"s);
    const std::unique_ptr<Clip> clip = Clip::open(path, name[0] == 'a' ? 1 : 120, {});
    EXPECT_EQ(clip->frames(), 1);
    EXPECT_EQ(clip->own_fps(), std::nullopt);
    EXPECT_LT(relative_error(clip->frame(0), Tensor::from(std::vector<float>{1, -1, -1, -1, -0.6, 1}, {1, 2, 3})),
              1e-6);
  }
}

TEST_F(Frames, TheSizeIsAViewers) {
  using Size = std::pair<int64_t, int64_t>;
  EXPECT_EQ(image_size(make(concat(kRamp, "-frames:v 1 plain.jpg")), {}), Size(32, 16));
  EXPECT_EQ(image_size(make(concat(kRamp, "-vf setsar=3/2 wide.mp4")), {}), Size(48, 16));
  EXPECT_EQ(image_size(test_path("data/files/turned.mp4"), {}), Size(16, 32));
}

TEST_F(Frames, PlaylistsAndOtherFilesAreRefused) {
  const std::string video = make(concat(kRamp, "-pix_fmt yuv420p -c:v libx264 real.ts"));
  EXPECT_EQ(Clip::open(video, std::nullopt, {})->frames(), 10);
  const std::string image = make(concat(kRamp, "-frames:v 1 real.png"));
  for (const std::string& path : {
           folder.write("a.m3u8", "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n" + video + "\n#EXT-X-ENDLIST\n"),
           folder.write("b.mp4", "ffconcat version 1.0\nfile real.ts\n"),
           folder.write("c.svg", R"(<svg xmlns="http://www.w3.org/2000/svg" width="8" height="8"/>)"),
           folder.write("d.png", File::open(image).contents().substr(0, 60)),
           folder.write("e.txt", std::string(4000, 'e')),
           folder.write("f.png", ""),
           make("-f lavfi -i sine=d=0.1 sound.mp4"),
           folder.path() + "/absent.png",
       }) {
    EXPECT_TRUE(is_refused([&] { Clip::open(path, 24, {}); }, path + ": "));
    EXPECT_TRUE(is_refused([&] { image_size(path, {}); }, path + ": "));
    EXPECT_TRUE(is_refused([&] { read_image(path, {}); }, path + ": "));
  }
}

// Decoders of lossy formats round differently.
void expect_what_pillow_shows(bool heif, int count) {
  for (const auto& [name, levels] : load_tensors(test_path("data/images.safetensors"))) {
    const std::string path = test_path("data/images/" + name);
    if (is_heif(File::open(path).contents()) != heif) continue;
    const bool lossless = name == "lossless.webp" || (name.starts_with("turned_") && name.ends_with(".webp"));
    const bool exact = lossless || (name.ends_with(".png") && name != "grey_16.png");
    EXPECT_LE(largest_error(read_image(path, {}), levels), exact ? 0 : 3) << name;
    if (heif || name.starts_with("turned_6")) {
      EXPECT_EQ(image_size(path, {}), std::pair(levels.size(1), levels.size(0))) << name;
    }
    --count;
  }
  EXPECT_EQ(count, 0);
}

TEST_F(Frames, ImagesAreWhatPillowShows) { expect_what_pillow_shows(false, 37); }

TEST_F(Frames, HeicAndAvifImagesAreWholeOrRefused) {
  if (!has_module("heif")) GTEST_SKIP() << "libheif was not found when this was built";
  expect_what_pillow_shows(true, 7);
  const File grid = File::open(test_path("data/images/grid.heic"));
  EXPECT_EQ(values_of(Clip::open(grid.name(), 24, {})->frame(0)), values_of(read_image(grid.name(), {})));
  for (const size_t length : {size_t{40}, grid.contents().size() - 40}) {
    const std::string path = folder.write("cut.heic", grid.contents().substr(0, length));
    EXPECT_TRUE(is_refused([&] { read_image(path, {}); }, path + ": is not an image"));
  }
  std::string huge(grid.contents());
  const std::string size = "\0\0\0\x1c\0\0\0\x16"s;
  huge.replace(huge.find(size), size.size(), "\0\0\x2e\xe0\0\0\x23\x28"s);
  EXPECT_TRUE(is_refused([&] { read_image(folder.write("huge.heic", huge), {}); }, "Scale it down"));
}

TEST_F(Frames, AnAnimationIsTurnedUprightToo) {
  const std::unique_ptr<Clip> clip = Clip::open(test_path("data/images/animated.png"), std::nullopt, {});
  EXPECT_EQ(clip->frames(), 2);
  EXPECT_EQ(largest_error(clip->frame(0), load_tensors(test_path("data/images.safetensors")).at("animated.png")), 0);
}

TEST_F(Frames, TheOrientationIsFoundWhereverProgramsPutIt) {
  const auto bytes_of = [](const std::string& name) {
    return std::string(File::open(test_path("data/images/" + name)).contents());
  };
  // A comment, fill bytes, and XMP under the same marker as EXIF.
  EXPECT_EQ(exif_orientation(bytes_of("turned_6.jpg").insert(2, "\xff\xfe\0\4hi\xff\xff\xff\xe1\0\6http"s)), 6);
  // That of a preview after the image is not the image's.
  EXPECT_EQ(exif_orientation(bytes_of("grey.jpg") + bytes_of("turned_6.jpg")), 1);

  std::string png = bytes_of("turned_6.png");
  const size_t start = png.find("eXIf") - 4;
  const std::string chunk = png.substr(start, png.find("IDAT") - 4 - start);
  png.erase(start, chunk.size());
  EXPECT_EQ(exif_orientation(png + chunk), 1);
  EXPECT_EQ(exif_orientation(png.insert(png.find("IEND") - 4, chunk)), 6);

  std::string webp = bytes_of("turned_6.webp");
  const size_t length = webp.find("EXIF") + 4;
  webp[length] += 6;
  EXPECT_EQ(exif_orientation(webp.insert(length + 4, "Exif\0\0"s)), 6);
  EXPECT_EQ(exif_orientation(webp.substr(0, length + 20)), 1);
}

TEST_F(Frames, SixteenBitsOfColourAndAlphaAreRead) {
  const std::string path = make("-i " + test_path("data/images/alpha.png") + " -pix_fmt rgba64be deep.png");
  EXPECT_LE(largest_error(read_image(path, {}), load_tensors(test_path("data/images.safetensors")).at("alpha.png")), 1);
}

TEST_F(Frames, WhatFollowsAnImageIsIgnored) {
  for (const std::string name : {"grey.jpg", "alpha.png"}) {
    const File plain = File::open(test_path("data/images/" + name));
    const std::string path =
        folder.write(name, concat(plain.contents(), plain.contents(), "\xff\xd8\xff\xc0", std::string(99, 'a')));
    EXPECT_EQ(values_of(read_image(path, {})), values_of(read_image(plain.name(), {})));
    EXPECT_EQ(Clip::open(path, 24, {})->frames(), 1);
  }
}

TEST_F(Frames, CutAndHugeImagesAreRefused) {
  for (const std::string name : {"cut.jpg", "cut.png", "cut.webp"}) {
    // Some builds of ffmpeg can't write a WebP.
    const File whole =
        File::open(name == "cut.webp" ? test_path("data/images/alpha.webp")
                                      : make("-f lavfi -i testsrc=s=128x128 -frames:v 1 -f image2 whole_" + name));
    const std::string path = folder.write(name, whole.contents().substr(0, whole.contents().size() * 2 / 3));
    EXPECT_TRUE(is_refused([&] { read_image(path, {}); }, path + ": is not an image"));
  }
  for (const char* header : {"P5\n9000 9000\n255\n", "P5\n60000 60000\n255\n"})
    EXPECT_TRUE(is_refused([&] { read_image(folder.write("huge", header + std::string(99, 'a')), {}); }, "million"));
  EXPECT_TRUE(is_refused(
      [&] {
        read_image(make("-f lavfi -i color=s=16x16,scale=9000:8000:flags=neighbor,format=gray -frames:v 1 huge.jpg"),
                   {});
      },
      "Scale it down"));
}

TEST_F(Frames, ResizingIsPillows) {
  const Tensors recorded = load_tensors(test_path("data/resized.safetensors"));
  const Tensor image = convert(recorded.at("image"), DType::f32);
  for (float& value : image.floats()) value = value_of_level(static_cast<int>(value));
  ASSERT_EQ(recorded.size(), 21);
  for (const auto& [name, levels] : recorded) {
    Filter filter = name.starts_with("lanczos") ? Filter::lanczos : Filter::bicubic;
    if (name.starts_with("bilinear")) filter = Filter::bilinear;
    Fit fit = name.starts_with("crop") ? Fit::crop : Fit::stretch;
    if (name.starts_with("pad")) fit = Fit::pad;
    if (fit != Fit::stretch) filter = Filter::lanczos;
    EXPECT_EQ(largest_error(resized(image, levels.size(1), levels.size(0), filter, fit), levels), 0) << name;
  }
}

// Scaled whole, it would be 700 million pixels high.
TEST_F(Frames, AThinImageIsFittedWithoutBeingScaledWhole) {
  const Tensor thread = Tensor::zeros({1'000'000, 1, 3});
  EXPECT_EQ(level_of_value(resized(thread, 700, 8, Filter::lanczos, Fit::crop).floats()[0]), 128);
  const Tensor padded = resized(thread, 3, 8, Filter::bilinear, Fit::pad);
  EXPECT_EQ(level_of_value(padded.floats()[0]), 0);
  EXPECT_NEAR(level_of_value(padded.floats()[3]), 128, 2);
}

TEST_F(Frames, TheVideoFollowsTheImagesShape) {
  const auto size_for = [](Request request) {
    follow_image(request, Tensor::placeholder({4000, 3000, 3}), {.width = 832, .height = 480}, {16, 16, 1024});
    return Shape{request.width.value_or(0), request.height.value_or(0)};
  };
  EXPECT_EQ(size_for({}), (Shape{544, 736}));
  EXPECT_EQ(size_for({.width = 96}), (Shape{96, 128}));
  EXPECT_EQ(size_for({.height = 64}), (Shape{48, 64}));
  EXPECT_EQ(size_for({.width = 33, .height = 20}), (Shape{33, 20}));

  std::vector<std::string> notes;
  const NoteSink note = [&](const Message& text) { notes.push_back(text.text()); };
  EXPECT_EQ(fitted(Tensor::zeros({40, 30, 3}), {.width = 16, .height = 22}, "near.png", note).shape(),
            (Shape{22, 16, 3}));
  fitted(Tensor::zeros({40, 30, 3}), {.width = 16, .height = 16}, "far.png", note);
  ASSERT_EQ(notes.size(), 1);
  EXPECT_TRUE(notes[0].starts_with("far.png is 30x40, so only its middle"));
}

// The wrong matrix or range would be off by 15 levels or more.
TEST_F(Frames, AClipsColoursAreAPlayers) {
  struct Coding {
    int64_t width;
    int64_t height;
    std::string matrix;
    std::string range;
    bool tagged;
  };
  for (const auto& [width, height, matrix, range, tagged] :
       {Coding{64, 32, "bt709", "tv", true}, Coding{64, 32, "bt709", "pc", true},
        Coding{1280, 32, "smpte170m", "tv", true}, Coding{64, 32, "bt470bg", "pc", true},
        Coding{720, 576, "smpte170m", "tv", false}, Coding{1280, 32, "bt709", "tv", false},
        Coding{64, 720, "bt709", "tv", false}}) {
    const std::string name = concat(width, "x", height, matrix, range, tagged ? "" : "untagged");
    folder.write("bars.yuv", coded_bars(width, height, matrix == "bt709", range == "pc"));
    const std::string tags = tagged ? concat(" -vf setparams=colorspace=", matrix, ":range=", range) : "";
    const std::string path = make(concat("-f rawvideo -pixel_format yuv420p -video_size ", width, "x", height,
                                         " -i bars.yuv", tags, " -c:v libx264 -qp 0 ", name, ".mp4"));
    EXPECT_LE(drift_of(Clip::open(path, 24, {})->frame(0)), 1) << name;
    EXPECT_LE(drift_of(read_image(path, {})), 1) << name;
  }
}

TEST_F(Frames, OurOwnClipsDoNotDriftOverGenerations) {
  for (const char* ending : {".mp4", ".webm"}) {
    Tensor image = Tensor::from(bars(128, 32), {32, 128, 3});
    for (float& value : image.floats()) value = value_of_level(static_cast<int>(value));
    for (int generation = 0; generation < 4; ++generation) {
      const std::string path = concat(folder.path(), "/", generation, ending);
      VideoWriter writer(path, {128, 32, 1, 24}, {}, "", {});
      for (float& value : image.floats()) value = (value + 1) / 2;
      writer.write(image.floats());
      writer.publish();
      image = Clip::open(path, 24, {})->frame(0);
      EXPECT_LE(drift_of(image), 2) << path;
    }
  }
}

TEST_F(Frames, StopsWhenAsked) {
  const std::stop_source source;
  source.request_stop();
  EXPECT_THROW(image_size(folder.write("a", "P5\n1 1\n255\na"), {source.get_token()}), Cancelled);
}

}  // namespace
}  // namespace mutoscope
