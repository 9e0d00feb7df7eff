#include "families/magi/settings.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include "engine/images.h"
#include "engine/resolving.h"
#include "families/magi/networks/tiles.h"
#include "layers/config_reading.h"

// A value that a config leaves out defaults to that of the published configs.
namespace mutoscope::magi {
namespace {

constexpr ReuseRule kPublishedReuse{.threshold = 0.015, .warmup = 5};

std::vector<double> numbers_or(const Json& list, std::vector<double> fallback) {
  if (!list) return fallback;
  std::vector<double> numbers;
  for (const Json& item : list.items()) numbers.push_back(item.number());
  return numbers;
}

// The times are computed in f32, as upstream does, since the sinusoid multiplies each rounding error by 1000. The
// distilled models' twelve steps are uneven.
void resolve_times(const Json& engine, float shift, Settings& settings) {
  const int64_t steps = settings.schedule.steps;
  const bool short_steps_first = engine["shortcut_mode"].string_or("8,16,16") == "16,16,8";
  const std::array<int64_t, 3> sixteenths =
      short_steps_first ? std::array<int64_t, 3>{1, 1, 2} : std::array<int64_t, 3>{2, 1, 1};
  for (int64_t step = 0, passed = 0; step <= steps; passed += sixteenths[step++ % 3]) {
    const float even =
        steps == 12 ? static_cast<float>(passed) / 16 : static_cast<float>(step) / static_cast<float>(steps);
    const float squared = even * even;
    settings.times.push_back(1 / shift * squared / (1 + static_cast<float>(1.0 / shift - 1) * squared));
  }
  for (int64_t round = 0; engine["distill"].boolean_or(false) && round < settings.schedule.rounds_per_stage();
       ++round) {
    settings.step_sizes.push_back(steps == 12 ? 8 / static_cast<float>(sixteenths[round % 3])
                                              : static_cast<float>(steps) / 2);
  }
}

void resolve_guidance(const Json& runtime, const NoteSink& note, Settings& settings) {
  Request& request = settings.request;
  const int64_t passes = runtime["cfg_number"].dimension();
  if (passes == 1) return refuse_guidance(request, "the distilled MAGI-1", note);
  if (passes != 3) runtime["cfg_number"].refuse("must be 1 or 3");
  if (!request.negative_prompt.value_or("").empty()) note("MAGI-1 has no use for a negative prompt");
  const std::vector<double> times = numbers_or(runtime["cfg_t_range"], {0, 0.0217, 0.1, 0.3, 0.999});
  const std::vector<double> history = numbers_or(runtime["prev_chunk_scales"], {1.5, 1.5, 1.5, 1, 1});
  const std::vector<double> text = numbers_or(runtime["text_scales"], {7.5, 7.5, 7.5, 0, 0});
  if (times.empty() || times[0] > 0 || !std::ranges::is_sorted(times) || history.size() != times.size() ||
      text.size() != times.size())
    runtime["cfg_t_range"].refuse("must rise from 0, and be as long as prev_chunk_scales and text_scales");
  // --cfg-scale sets the largest of the text scales, and the others change in proportion.
  const double own = std::ranges::max(text);
  const double wanted = within("{cfg_scale}", request.cfg_scale.value_or(std::max(own, 0.0)), 0.0, 1e30);
  request.cfg_scale = wanted;
  for (size_t i = 0; i < times.size(); ++i)
    settings.guidance.push_back({times[i], history[i], own > 0 ? text[i] / own * wanted : text[i]});
}

void resolve_ranges(const Json& runtime, Settings& settings) {
  const Json list = runtime["noise2clean_kvrange"];
  settings.ranges = list ? Shape() : Shape{5, 4, 3, 2};
  for (size_t i = 0; list && i < list.size(); ++i) settings.ranges.push_back(list.at(i).dimension());
  const Json clean = runtime["clean_chunk_kvrange"];
  const int64_t fallback = settings.ranges.empty() ? 8 : settings.ranges.back();
  settings.clean_range = clean.number_or(1) == -1 ? fallback : clean.dimension_or(1);
}

int64_t queries_named(const std::string& name, const Settings& settings) {
  if (name == "frame") return settings.chunk_tokens() / settings.chunk[1];
  if (name == "all") return settings.chunk_tokens();
  int64_t count = 0;
  const auto [end, error] = std::from_chars(name.data(), name.data() + name.size(), count);
  if (error != std::errc() || end != name.data() + name.size() || count < 1)
    throw InputError(message("{kv_queries} ", quote(name), " is unknown. Use frame, all, or a count of 1 or more"));
  return std::min(count, settings.chunk_tokens());
}

void resolve_flowcache(const NoteSink& note, Settings& settings) {
  Request& request = settings.request;
  settings.flowcache = resolve_reuse(request, kPublishedReuse);
  if (!settings.flowcache) return;
  if (!settings.guidance.empty())
    throw InputError(
        message("{cache_mode} flowcache needs a distilled MAGI-1, since a base model's three passes share one cache"));
  if (!request.kv_budget) {
    if (request.kv_queries) throw InputError(message("{kv_queries} needs {kv_budget}"));
    return;
  }
  const int64_t budget = *request.kv_budget;
  settings.scoring_queries =
      queries_named(request.kv_queries.emplace(std::string(request.kv_queries.value_or("frame"))), settings);
  const ChunkSchedule& schedule = settings.schedule;
  const std::optional<int64_t> reach = reach_of(settings);
  // Compression needs two finished chunks behind those that are still being denoised.
  const int64_t least = 1 + (reach ? std::max(*reach, schedule.window) : std::max(schedule.window, schedule.given));
  if (budget < least) {
    std::string what = reach ? "what the config's noise2clean_kvrange sees" : "the prefix and a new chunk";
    if (least == schedule.window + 1) what = concat("a window of ", schedule.window, " chunks and a finished one");
    throw InputError(
        message("{kv_budget} ", budget, " can't hold ", what, ". The smallest budget that can is ", least));
  }
  if (reach) {
    note(message("nothing is compressed, since the config's noise2clean_kvrange keeps only ", *reach + 1,
                 " chunks. Set it to [] to see the whole video within {kv_budget}, as FlowCache does"));
  } else if (budget < schedule.chunks) {
    settings.budget = budget;
  }
}

}  // namespace

Coding Coding::read(const Json& whole) {
  const Json runtime = whole["runtime_config"];
  require_size(runtime["temporal_downsample_factor"], kTimeStride);
  const int64_t fps = runtime["fps"] ? runtime["fps"].integer(8, 1000) : 24;
  const auto scale = static_cast<float>(runtime["scale_factor"].number_or(0.18215));
  if (!std::isnormal(scale)) runtime["scale_factor"].refuse("can't be divided by");
  return {static_cast<double>(fps), fps / 2 / kTimeStride, scale};
}

int64_t Coding::frames_of(int64_t latent_frames) const {
  const auto of_tile = [](int64_t frames) { return frames == 1 ? 1 : frames * kTimeStride; };
  return latent_frames / tile_frames * of_tile(tile_frames) + of_tile(latent_frames % tile_frames);
}

int64_t Coding::frames_of(int64_t latent_frames, const Chunking& chunking) const {
  if (chunking.first == 0 || latent_frames <= chunking.first) return frames_of(latent_frames);
  const int64_t rest = latent_frames - chunking.first;
  return frames_of(chunking.first) + rest / chunking.later * frames_of(chunking.later) +
         frames_of(rest % chunking.later);
}

int64_t Settings::start_of(int64_t index) const {
  return footage->first_frame() +
         coding.frames_of(past_emitted() + std::max<int64_t>(index * chunk[1] - first_emitted(), 0), chunking());
}

std::optional<int64_t> reach_of(const Settings& settings) {
  if (settings.ranges.empty()) return std::nullopt;
  const ChunkSchedule& schedule = settings.schedule;
  int64_t reach = schedule.window + settings.clean_range - 1;
  for (int64_t step = 0; step < schedule.steps; ++step) {
    const int64_t range = settings.ranges[step * std::ssize(settings.ranges) / schedule.steps];
    reach = std::max(reach, step / schedule.rounds_per_stage() + range - 1);
  }
  return reach;
}

Settings resolve_size(const Request& request, const JobContext& context) {
  refuse_start_image_with_past(request);
  if (!request.init_image.empty() && !request.prefix_video.empty())
    throw InputError(message("{init_image} and {prefix_video} both say how the video starts. Give one"));
  const Json config = context.model.config("transformer");
  const Json runtime = config["runtime_config"];
  Settings settings{.request = request, .transformer = TransformerConfig::read(config), .coding = Coding::read(config)};
  const Request defaults{.width = runtime["video_size_w"].dimension_or(720),
                         .height = runtime["video_size_h"].dimension_or(720),
                         .frames = runtime["num_frames"].dimension_or(96),
                         .fps = settings.coding.fps};
  const int64_t unit = kSpaceStride * settings.transformer.patch;
  const ClipRule rule{.size = {unit, unit, 1024, {1, 1, kMostFrames}},
                      .time = {.first_frames = kTimeStride, .unit_frames = kTimeStride},
                      .space_stride = kSpaceStride,
                      .most_pixels = int64_t{1280} * 720,
                      .usual_extension = *defaults.frames,
                      .context_frames = 2 * kPrefixFrames};
  Tensor image;
  const std::string& start = request.init_image.empty() ? request.prefix_video : request.init_image;
  if (!start.empty() && !(request.width && request.height)) {
    const auto [width, height] = context.media.size_of(start);
    image = Tensor::placeholder({height, width, 3});
  }
  settings.footage = Footage::resolve(settings.request, defaults, rule, context, image);
  // Each chunk is decoded apart, so saved latents would give another video in other chunks.
  const int64_t saved = settings.footage->saved.chunking.later;
  if (saved > 0 && request.chunk_frames.value_or(saved) != saved)
    throw InputError(
        message(request.extend, ": was made in chunks of ", saved, " latent frames. Leave out {chunk_frames}"));
  const auto frames = within<int64_t>(
      "{chunk_frames}", request.chunk_frames.value_or(saved > 0 ? saved : runtime["chunk_width"].dimension_or(6)), 1,
      1024);
  settings.request.chunk_frames = frames;
  settings.chunk = {settings.transformer.channels, frames, *settings.request.height / kSpaceStride,
                    *settings.request.width / kSpaceStride};
  return settings;
}

void resolve_sampling(Settings& settings, const ModelFolder& model, int64_t prefix_frames, const NoteSink& note) {
  const Json config = model.config("transformer");
  const Json runtime = config["runtime_config"];
  Request& request = settings.request;
  if (request.sampling_method.value_or("euler") != "euler")
    throw InputError(message("MAGI-1 takes Euler steps on its own schedule. Leave out {sampling_method}"));
  const int64_t window = runtime["window_size"] ? runtime["window_size"].integer(1, 64) : 4;
  const auto steps =
      within<int64_t>("{steps}", request.steps.value_or(runtime["num_steps"].dimension()), 1, kMostSteps);
  if (steps % window != 0) {
    throw InputError(message("{steps} ", steps, " must be a multiple of the window of ", window, " chunks, such as ",
                             round_up(steps, window)));
  }
  request.steps = steps;
  request.flow_shift = within("{flow_shift}", request.flow_shift.value_or(3), 0.01, 1000.0);
  const int64_t asked = request.frames.value_or(1);
  settings.prefix_frames = prefix_frames;
  settings.schedule = {.chunks = ceil_div(std::max<int64_t>(asked / kTimeStride, 1) + prefix_frames, settings.chunk[1]),
                       .steps = steps,
                       .window = window,
                       .given = prefix_frames / settings.chunk[1]};
  Footage& footage = *settings.footage;
  // A past has as many frames as its latents give when they are decoded with the rest.
  if (settings.past_emitted() > 0)
    footage.past_frames = settings.coding.frames_of(footage.past_latents, settings.chunking());
  if (const int64_t made = settings.start_of(settings.schedule.chunks) - footage.first_frame() - footage.past_frames;
      made != asked)
    note(message("{frames} ", asked, " gives ", made, ", since MAGI-1 makes whole chunks",
                 made % kTimeStride != 0 || made < asked - kTimeStride
                     ? ", and a latent frame that is left over in one gives one frame, not four"
                     : ""));
  settings.clean_time = static_cast<float>(runtime["clean_t"].number_or(0.9999));
  settings.nearly_clean_time = config["engine_config"]["distill_nearly_clean_chunk_threshold"].number_or(0.3);
  resolve_times(config["engine_config"], static_cast<float>(*request.flow_shift), settings);
  resolve_guidance(runtime, note, settings);
  resolve_ranges(runtime, settings);
  resolve_flowcache(note, settings);
  sort_prompt_changes(request);
}

}  // namespace mutoscope::magi
