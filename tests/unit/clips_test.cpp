#include <cmath>
#include <filesystem>
#include <fstream>

#include "core/text.h"
#include "formats/audio.h"
#include "formats/clip.h"
#include "formats/ffmpeg.h"
#include "formats/frames.h"
#include "formats/process.h"
#include "support.h"

namespace mutoscope {
namespace {

class Clips : public testing::Test {
 protected:
  // Frame n is a grey of level 20n. More filters may follow.
  static constexpr std::string_view kGreys = "-f lavfi -i color=s=32x16:r=10:d=1,format=gray,geq=lum=20*N,format=rgb24";

  // The last word names the output, whose path is returned.
  std::string make(const auto&... arguments) const {
    const std::vector<std::string> command = command_of(find_ffmpegs()[0], concat("-loglevel error ", arguments...));
    Process(command, folder.path(), {}).finish();
    return folder.path() + "/" + command.back();
  }

  std::string joined(const std::string& name, const std::string& first, const std::string& second) const {
    return folder.write(name, concat(File::open(first).contents(), File::open(second).contents()));
  }

  static std::unique_ptr<Clip> open(const std::string& path, std::optional<double> fps = std::nullopt) {
    return Clip::open(path, fps, {});
  }

  static int level_at(const Tensor& frame, int64_t x, int64_t y, int channel = 0) {
    return level_of_value(frame[y][x].floats()[channel]);
  }

  static int64_t number_of(const Tensor& frame) {
    return (level_at(frame, frame.size(1) / 2, frame.size(0) / 2) + 10) / 20;
  }

  static Shape numbers_in(const std::string& path, std::optional<double> fps = std::nullopt) {
    const std::unique_ptr<Clip> clip = open(path, fps);
    Shape numbers(clip->frames());
    for (int64_t i = 0; i < clip->frames(); ++i) numbers[i] = number_of(clip->frame(i));
    return numbers;
  }

  const Shape all{0, 1, 2, 3, 4, 5, 6, 7, 8, 9};
  TemporaryFolder folder;
};

TEST_F(Clips, LosslessFramesComeExactlyInAnyOrder) {
  constexpr int64_t kFrames = 80;
  std::string levels(kFrames * 5 * 7 * 3, '\0');
  for (size_t i = 0; i < levels.size(); ++i) levels[i] = static_cast<char>(i * i / 7);
  folder.write("rgb", levels);
  for (const char* coding : {"ffv1 a.mkv", "libx264rgb -qp 0 b.mp4"}) {
    const std::unique_ptr<Clip> clip =
        open(make("-f rawvideo -pixel_format rgb24 -video_size 7x5 -i rgb -c:v ", coding));
    ASSERT_EQ((Shape{clip->frames(), clip->height(), clip->width()}), (Shape{kFrames, 5, 7}));
    for (const int64_t index : {0, 1, 1, 5, 79, 3}) {
      const Tensor frame = levels_of_values(clip->frame(index));
      EXPECT_EQ(std::string(reinterpret_cast<const char*>(frame.data()), 105), levels.substr(index * 105, 105))
          << index;
    }
  }
}

TEST_F(Clips, EachContainerGivesEveryFrameOnce) {
  for (const char* name : {"a.mp4", "a.webm", "-c:v libx264 a.avi", "-output_ts_offset 7 -c:v libx264 a.ts",
                           "-pix_fmt gray a.gif", "-pix_fmt yuv420p10le ten.mkv", "-output_ts_offset 3 late.mkv"}) {
    const std::string path = make(kGreys, " ", name);
    EXPECT_EQ(numbers_in(path), all) << name;
    EXPECT_EQ(open(path, 5)->frames(), 5) << name;
    EXPECT_EQ(open(path)->own_fps(), 10) << name;
  }
}

TEST_F(Clips, AnotherRateIsResampledInTime) {
  const std::string path = make(kGreys, " a.mp4");
  EXPECT_EQ(numbers_in(path, 15), (Shape{0, 0, 1, 2, 2, 3, 4, 4, 5, 6, 6, 7, 8, 8, 9}));
  EXPECT_EQ(numbers_in(path, 5), (Shape{0, 2, 4, 6, 8}));
  EXPECT_EQ(open(path, 0.1)->frames(), 1);

  const std::string film = make("-f lavfi -i color=s=2x2:r=24000/1001 -frames:v 4000 -c:v ffv1 film.mkv");
  EXPECT_EQ(open(film)->own_fps(), 24000.0 / 1001);
  EXPECT_EQ(open(film, 23.98)->frames(), 4000);
  EXPECT_EQ(open(film, 24)->frames(), 4004);
}

TEST_F(Clips, AVariableRateIsKeptOrResampled) {
  const std::string path = make(kGreys, ",select=not(between(n\\,2\\,6)) -c:v ffv1 a.mkv");
  EXPECT_EQ(numbers_in(path), (Shape{0, 1, 7, 8, 9}));
  EXPECT_NEAR(open(path)->own_fps().value_or(0), 5, 1e-9);
  EXPECT_EQ(numbers_in(path, 5), (Shape{0, 1, 7, 8, 9}));
  EXPECT_EQ(numbers_in(path, 10), (Shape{0, 1, 1, 1, 1, 1, 1, 7, 8, 9}));
}

TEST_F(Clips, AnEditListHidesFrames) {
  make(kGreys, " whole.mp4");
  const std::string path = make("-ss 0.3 -i whole.mp4 -c copy cut.mp4");
  EXPECT_EQ(numbers_in(path), (Shape{3, 4, 5, 6, 7, 8, 9}));
  EXPECT_EQ(numbers_in(path, 5), (Shape{3, 5, 7, 9}));
}

TEST_F(Clips, APhonesVideoIsTurnedAndMirrored) {
  const std::string path = make("-f lavfi -i color=s=32x16:d=0.1,format=gray,geq=lum=255*lt(X\\,8)*lt(Y\\,8) a.mp4");
  const std::string bytes(File::open(path).contents());
  // The track's matrix takes (x, y) to (ax + cy, bx + dy).
  for (const Shape& m : {Shape{0, 1, -1, 0}, {0, -1, 1, 0}, {-1, 0, 0, -1}, {-1, 0, 0, 1}, {0, 1, 1, 0}}) {
    std::string turned = bytes;
    for (size_t i = 0; i < 4; ++i) {
      const size_t at = bytes.find("tkhd") + 44 + i / 2 * 12 + i % 2 * 4;
      turned[at] = m[i] < 0 ? '\xff' : '\0';
      turned[at + 1] = static_cast<char>(m[i]);
    }
    const Tensor frame = open(folder.write("turned.mp4", turned))->frame(1);
    ASSERT_EQ(frame.shape(), m[0] == 0 ? (Shape{32, 16, 3}) : (Shape{16, 32, 3}));
    EXPECT_GT(level_at(frame, m[0] + m[2] > 0 ? 2 : frame.size(1) - 3, m[1] + m[3] > 0 ? 2 : frame.size(0) - 3), 240);
  }
}

TEST_F(Clips, WidePixelsBecomeSquare) {
  const std::string path = make("-f lavfi -i testsrc=d=0.2:s=17x15 -vf setsar=2 -c:v ffv1 a.mkv");
  const Tensor frame = open(path)->frame(0);
  EXPECT_EQ(frame.shape(), (Shape{15, 34, 3}));
  EXPECT_EQ(values_of(frame), values_of(read_image(path, {})));
}

TEST_F(Clips, TheFirstSizeIsKeptIfItChanges) {
  const std::string path =
      joined("a.ts", make(kGreys, ",trim=end=0.5 -c:v libx264 -pix_fmt yuv420p wide.ts"),
             make(kGreys,
                  ",trim=start=0.5,setpts=PTS-STARTPTS,scale=64:64,setsar=1 -c:v libx264 -pix_fmt yuv420p "
                  "-mpegts_flags initial_discontinuity square.ts"));
  EXPECT_EQ(numbers_in(path, 10), all);
  const Tensor last = open(path)->frame(9);
  EXPECT_EQ(last.shape(), (Shape{16, 32, 3}));
  EXPECT_EQ(number_of(last), 9);
  EXPECT_EQ(level_at(last, 7, 8), 0);
}

TEST_F(Clips, FieldsAreNotLeftAsCombs) {
  const std::string path = make(kGreys, ",format=yuv422p,interlace=lowpass=0 -flags +ildct -qp 1 a.mp4");
  const std::unique_ptr<Clip> clip = open(path);
  EXPECT_EQ(clip->frames(), 5);
  const Tensor frame = clip->frame(2);
  EXPECT_NEAR(level_at(frame, 8, 8), 80, 3);
  EXPECT_NEAR(level_at(frame, 8, 9), 80, 3);
}

TEST_F(Clips, TransparencyIsOverWhite) {
  for (const char* name : {"-c:v png a.mov", "-c:v libvpx-vp9 -pix_fmt yuva420p a.webm"}) {
    const std::string path = make("-f lavfi -i color=black@0.5:s=16x16:d=0.1,format=rgba ", name);
    EXPECT_NEAR(level_at(open(path)->frame(1), 8, 8), 128, 2) << name;
  }
}

// The signals are BT.2408's for black, 18% grey and white paper, and then the peak of 1000 nits.
TEST_F(Clips, HdrIsToneMapped) {
  const auto hdr = [&](const std::string& transfer, const std::string& planes) {
    return make("-y -f lavfi -i color=s=64x16:d=0.1,format=yuv420p10le,geq=", planes,
                ",setparams=colorspace=bt2020nc:color_primaries=bt2020:color_trc=", transfer, " -qp 0 a.mp4");
  };
  for (const auto& [transfer, paper, peak] : {std::tuple("arib-std-b67", 0.75, 1.0), {"smpte2084", 0.58, 0.752}}) {
    const std::string path =
        hdr(transfer, concat("'64+876*if(lt(X,16),0,if(lt(X,32),0.38,if(lt(X,48),", paper, ",", peak, ")))':512:512"));
    const Tensor frame = open(path)->frame(0);
    for (int64_t x = 8; const int level : {0, 108, 227, 255})
      EXPECT_NEAR(level_at(frame, std::exchange(x, x + 16), 8, 1), level, 2) << transfer;
    EXPECT_EQ(values_of(frame), values_of(read_image(path, {})));
  }
  // These planes hold BT.709's pure red at the brightness of paper. With the wrong primaries, green would be over 70.
  const Tensor red = open(hdr("arib-std-b67", "360:405:705"))->frame(0);
  EXPECT_GT(level_at(red, 8, 8, 0), 180);
  EXPECT_LT(std::max(level_at(red, 8, 8, 1), level_at(red, 8, 8, 2)), 30);
}

TEST_F(Clips, CoverArtIsNoVideo) {
  make("-f lavfi -i color=s=64x64 -frames:v 1 cover.png");
  EXPECT_EQ(numbers_in(make("-i cover.png ", kGreys, " -map 0 -map 1 -c:v:0 png -disposition:0 attached_pic a.mp4")),
            all);
  for (const char* name : {"-disposition:0 attached_pic a.m4a", "a.flac"}) {
    const std::string path =
        make("-i cover.png -f lavfi -i sine=d=0.1 -map 0 -map 1 -c:v png -disposition:0 attached_pic ", name);
    EXPECT_TRUE(is_refused([&] { open(path); }, "has sound, but no video"));
  }
}

TEST_F(Clips, AFolderIsTakenInNaturalOrder) {
  const std::string path = folder.path() + "/frames";
  std::filesystem::create_directories(path + "/old.png");
  folder.write("frames/notes.txt", "a");
  folder.write("frames/._f1.pgm", "a");
  EXPECT_TRUE(is_refused([&] { open(path); }, "no images in it"));
  folder.write("frames/f10.pgm", "P5\n1 1\n255\n\x3c");
  folder.write("frames/f2.PGM", "P5\n3 1\n255\n\x28\x28\x28");
  folder.write("frames/f1.pgm", "P5\n3 1\n255\n\x14\x14\x14");
  EXPECT_EQ(numbers_in(path, 60), (Shape{1, 2, 3}));
  EXPECT_EQ(level_at(open(path)->frame(2), 0, 0), 0);
  EXPECT_TRUE(is_refused([&] { Clip::open(path, std::nullopt, {.frames = 2}); }, "more than 2 frames"));
  folder.write("frames/f11.png", "a");
  EXPECT_TRUE(is_refused([&] { open(path)->frame(3); }, "f11.png: is not an image"));
}

TEST_F(Clips, CutDamagedAndLongFilesAreNamed) {
  for (const std::string name : {"-movflags +faststart a.mp4", "a.mkv"}) {
    const std::string whole = make("-f lavfi -i testsrc2=s=64x64:d=2 -qp 5 ", name);
    std::string bytes(File::open(whole).contents());
    EXPECT_TRUE(is_refused([&] { open(folder.write("cut", bytes.substr(0, bytes.size() * 2 / 3))); }, "is cut short"));
    EXPECT_TRUE(is_refused([&] { Clip::open(whole, std::nullopt, {.frames = 49}); }, "more than 49 frames"));
    EXPECT_TRUE(is_refused([&] { Clip::open(whole, 50, {.frames = 99}); }, "more than 99 frames"));
    if (name == "a.mkv") continue;
    const std::string damaged = folder.write("damaged", bytes.replace(bytes.size() * 2 / 3, 3000, 3000, '\xff'));
    EXPECT_TRUE(is_refused([&] { numbers_in(damaged); }, damaged + ": is damaged"));
  }
}

TEST_F(Clips, AChangeOfTheFileOrAStopEndsTheReading) {
  const std::string path = make(kGreys, " a.mp4");
  const std::stop_source source;
  const std::unique_ptr<Clip> stopped = Clip::open(path, std::nullopt, {source.get_token()});
  const std::unique_ptr<Clip> changed = open(path);
  EXPECT_EQ(number_of(stopped->frame(1)), 1);
  EXPECT_EQ(number_of(changed->frame(1)), 1);
  source.request_stop();
  EXPECT_THROW(stopped->frame(2), Cancelled);
  std::ofstream(path, std::ios::app) << "more";
  EXPECT_THROW(changed->frame(2), FileChanged);

  const std::unique_ptr<Clip> replaced = open(make(kGreys, " b.mp4"));
  std::filesystem::rename(path, folder.path() + "/b.mp4");
  EXPECT_THROW(replaced->frame(0), FileChanged);
}

TEST_F(Clips, SoundStartsAtTheFirstFrame) {
  constexpr std::string_view kSound = " -f lavfi -i aevalsrc=0.5:d=1:s=8000 -c:v ffv1 -c:a pcm_s16le ";
  const std::string late = make(kGreys, " -itsoffset 0.5", kSound, "late.mkv");
  const std::string early = make("-itsoffset 0.4 ", kGreys, kSound, "early.mkv");
  for (const auto& [path, start, stop] : {std::tuple(late, 4000, 12000), {early, 0, 4800}}) {
    std::vector<float> wanted(2 * size_t{70'000});
    for (int i = start; i < stop; ++i) wanted[i] = wanted[70'000 + i] = 0.5;
    EXPECT_EQ(values_of(read_track(path, 8000, 70'000, "", {})), wanted);
    EXPECT_EQ(read_stereo(path, 8000, 70'000, {}).shape(), (Shape{2, stop}));
    EXPECT_EQ(sample_rate_of(path, {}), 8000);
  }
  for (const std::string& silent : {folder.path(), make(kGreys, " a.mp4"), test_path("data/images/grid.heic")}) {
    EXPECT_FALSE(read_track(silent, 8000, 10, "", {}));
    EXPECT_EQ(sample_rate_of(silent, {}), 0);
  }
}

TEST_F(Clips, ABroadcastStartsAtItsFirstKeyFrame) {
  const std::string whole(File::open(make(kGreys, " -f lavfi -i aevalsrc=sin(3000*t)*gte(t\\,0.7):d=1:s=48000 ",
                                          "-pix_fmt yuv420p -c:v libx264 -g 5 -bf 0 -sc_threshold 0 a.ts"))
                              .contents());
  // Each frame starts in a packet with these bytes, and the first is cut away.
  constexpr std::string_view kStart("\x47\x41\x00", 3);
  const std::string path = folder.write("cut.ts", whole.substr(whole.find(kStart, whole.find(kStart) + 188)));
  EXPECT_EQ(numbers_in(path), (Shape{5, 6, 7, 8, 9}));
  const std::vector<float> sound = values_of(read_stereo(path, 8000, 8000, {})[0]);
  EXPECT_NEAR(std::ranges::find_if(sound, [](float value) { return value > 0.3; }) - sound.begin(), 1600, 40);
}

TEST_F(Clips, ALongTrackIsCutAndKeepsItsChannels) {
  const Tensor track =
      read_track(make("-f lavfi -i aevalsrc=t/32|-t/32:d=20:s=8000 -c:a pcm_f32le a.wav"), 8000, 150'000, "", {});
  ASSERT_EQ(track.shape(), (Shape{2, 150'000}));
  EXPECT_EQ(track[0].floats()[128'000], 0.5);
  EXPECT_EQ(track[1].floats()[128'000], -0.5);
}

}  // namespace
}  // namespace mutoscope
