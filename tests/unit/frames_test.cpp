#include "formats/frames.h"

#include <cmath>

#include "core/text.h"
#include "formats/ffmpeg.h"
#include "formats/process.h"
#include "support.h"

namespace mutoscope {
namespace {

using namespace std::string_literals;

// Frame n is a grey of level 20n.
constexpr std::string_view kRamp = "-f lavfi -i color=s=32x16:r=10:d=1,format=gray,geq=lum=20*N,format=rgb24 ";

class Frames : public testing::Test {
 protected:
  // The last word names the output, whose path is returned.
  std::string make(const std::string& arguments) const {
    std::istringstream words(arguments);
    std::vector<std::string> command{find_ffmpeg(), "-loglevel", "error"};
    for (std::string word; words >> word;) command.push_back(word);
    Process(command, folder.path(), {}).finish();
    return folder.path() + "/" + command.back();
  }

  static std::vector<int64_t> numbers_of(const Tensor& frames) {
    std::vector<int64_t> numbers(frames.size(0));
    for (int64_t i = 0; i < frames.size(0); ++i) numbers[i] = std::lround((frames[i].floats()[0] + 1) * 127.5 / 20);
    return numbers;
  }

  TemporaryFolder folder;
};

TEST_F(Frames, APictureIsOneFrameWhateverItsNameAndTheRate) {
  for (const char* name : {"a.ppm", "-i", "frame%03d.png", "concat:a|b", "pipe:0", "it's a *.jpg"}) {
    const std::string path = folder.write(name, "P6\n2 1\n255\n\xff\0\0\0\x33\xff"s);
    const Tensor frames = read_frames(path, 2, 1, name[0] == 'a' ? 1 : 120, 32, {});
    EXPECT_EQ(frames.shape(), (Shape{1, 1, 2, 3}));
    EXPECT_LT(relative_error(frames, Tensor::from(std::vector<float>{1, -1, -1, -1, -0.6, 1}, {1, 1, 2, 3})), 1e-6);
  }
}

TEST_F(Frames, AVideoIsStretchedResampledAndCut) {
  const std::string path = make(concat(kRamp, "-pix_fmt yuv420p ramp.mp4"));
  const Tensor all = read_frames(path, 7, 9, std::nullopt, 100, {});
  EXPECT_EQ(all.shape(), (Shape{10, 9, 7, 3}));
  EXPECT_EQ(numbers_of(all), (Shape{0, 1, 2, 3, 4, 5, 6, 7, 8, 9}));
  EXPECT_EQ(numbers_of(read_frames(path, 8, 8, 20, 5, {})), (Shape{0, 0, 1, 1, 2}));
  EXPECT_EQ(numbers_of(read_frames(path, 8, 8, 5, 100, {})), (Shape{0, 2, 4, 6, 8}));
  EXPECT_EQ(numbers_of(read_frames(path, 8, 8, 0.1, 100, {})), Shape{0});
}

TEST_F(Frames, TheSizeIsAViewers) {
  using Size = std::pair<int64_t, int64_t>;
  EXPECT_EQ(picture_size(make(concat(kRamp, "-frames:v 1 plain.jpg")), {}), Size(32, 16));
  EXPECT_EQ(picture_size(make(concat(kRamp, "-vf setsar=3/2 wide.mp4")), {}), Size(48, 16));
  make(concat(kRamp, "plain.mp4"));
  EXPECT_EQ(picture_size(make("-display_rotation 90 -i plain.mp4 -c copy turned.mp4"), {}), Size(16, 32));
}

TEST_F(Frames, PlaylistsAndOtherFilesAreRefused) {
  const std::string video = make(concat(kRamp, "-pix_fmt yuv420p -c:v libx264 real.ts"));
  EXPECT_EQ(read_frames(video, 8, 8, std::nullopt, 3, {}).size(0), 3);
  const std::string picture = make(concat(kRamp, "-frames:v 1 real.png"));
  for (const std::string& path : {
           folder.write("a.m3u8", "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n" + video + "\n#EXT-X-ENDLIST\n"),
           folder.write("b.mp4", "ffconcat version 1.0\nfile real.ts\n"),
           folder.write("c.svg", R"(<svg xmlns="http://www.w3.org/2000/svg" width="8" height="8"/>)"),
           folder.write("d.png", File::open(picture).contents().substr(0, 60)),
           folder.write("e.txt", std::string(4000, 'e')),
           folder.write("f.png", ""),
           make("-f lavfi -i sine=d=0.1 sound.mp4"),
           folder.path() + "/absent.png",
       }) {
    EXPECT_TRUE(is_refused([&] { read_frames(path, 8, 8, 24, 1, {}); }, path + ": "));
    EXPECT_TRUE(is_refused([&] { picture_size(path, {}); }, path + ": "));
  }
}

TEST_F(Frames, StopsWhenAsked) {
  const std::stop_source source;
  source.request_stop();
  EXPECT_THROW(picture_size(folder.write("a", "P5\n1 1\n255\na"), source.get_token()), Cancelled);
}

}  // namespace
}  // namespace mutoscope
