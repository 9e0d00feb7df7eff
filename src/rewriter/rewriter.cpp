#include "rewriter/rewriter.h"

#include <algorithm>
#include <random>

#include "formats/paths.h"
#include "formats/staging.h"
#include "output/output.h"
#include "platform/machine.h"
#include "settings/checks.h"
#include "text/chat.h"
#include "text/language_model.h"
#include "text/tokenizer.h"
#include "text/unicode.h"

namespace mutoscope {
namespace {

constexpr std::string_view kInstructions =
    "You write prompts for a model that makes video. Turn the user's idea into one paragraph of 80 to 120 words that "
    "describes a single shot: the subject and how it looks, what it does and how it moves, the setting, the light, and "
    "the camera's framing and movement. Keep everything that the user asked for, with any quoted words and any style, "
    "and add only what fits. Write in the present tense and in the user's language. Reply with the paragraph alone.";
// A plan assumes this many tokens if it has no prompt or no tokenizer.
constexpr int64_t kTypicalTokens = 256;
// A token takes as long as reading the weights does, so bf16 is faster than f32 on any hardware.
constexpr DType kUsualType = DType::bf16;

class QwenFolder final : public Folder, public NetworkSource {
 public:
  explicit QwenFolder(const std::string& path) : Folder(path) {
    if (has("config.json")) return;
    throw InputError(
        concat(path, is_folder(path) ? ": has no config.json" : ": is no folder",
               ". A rewriter is the folder of a Qwen3 model, or its name on Hugging Face, such as Qwen/Qwen3-4B"));
  }

  Json config(std::string_view /*name*/) const override { return Json::parse(open("config.json")); }
  Checkpoint checkpoint(std::string_view /*name*/) const override { return open_checkpoint(*this); }
  Json generation() const {
    return Json::parse(open(has("generation_config.json") ? "generation_config.json" : "config.json"));
  }

  TokenIds end_tokens() const {
    const Json listed = (generation()["eos_token_id"] ? generation() : config(""))["eos_token_id"];
    TokenIds ids;
    if (!listed) return ids;
    for (const Json& id : listed.is_list() ? listed.items() : std::vector{listed})
      ids.push_back(id.integer(0, INT32_MAX));
    return ids;
  }
};

// A setting comes from the first of these that has it:
// 1. the request
// 2. the model's file, `defaults`
// 3. the defaults of the transformers library
TokenRule rule_for(const Request& request, const Json& defaults) {
  const bool samples = defaults["do_sample"].boolean_or(false) || request.top_k || request.top_p;
  const int64_t top_k = defaults["top_k"] ? defaults["top_k"].integer(0, INT32_MAX) : 50;
  return {within("{temperature}", request.temperature.value_or(samples ? defaults["temperature"].number_or(1) : 0), 0.0,
                 100.0),
          within<int64_t>("{top_k}", request.top_k.value_or(top_k), 0, INT32_MAX),
          within("{top_p}", request.top_p.value_or(defaults["top_p"].number_or(1)), 0.0, 1.0)};
}

class Rewriting {
 public:
  Rewriting(const Options& options, RankContext& context, const Request& request, const RewriteMode& mode,
            const Observer& observer)
      : options_(options),
        request_(checked(request)),
        mode_(mode),
        observer_(observer),
        folder_(request.rewriter),
        context_(context) {
    context_.ops().watch(observer.stop);
    context_.check_split(network_, 1);
    result_.rule = rule_for(request, folder_.generation());
    read_prompt();
  }

  Rewritten run() {
    Report& report = result_.report;
    const Backend& backend = context_.ops().backend();
    report = {.backend = backend.name(), .device = backend.device(), .type = context_.ops().type_name()};
    report.plan = mode_.only_to_plan ? context_.plan_all([this](const Ranks& rank) { return plan(rank); })
                                     : plan(context_.ranks());
    if (mode_.only_to_plan) return result_;
    check_feasible(report.plan);
    for (const std::string& text : context_.ops().backend().take_notes()) note(text);

    const Stopwatch loading;
    network_.weights.load([this](double done) { progress("load", done, 1); });
    report.seconds.load = loading.seconds();
    const std::vector<Tensor> logits = write_tokens();
    result_.text = text_of_tokens();
    wait_for_all(context_.ranks().everyone());
    if (traces()) write_trace(logits);
    report.operations = operations_of(context_.ops());
    report.peak_bytes = peak_resident_bytes();
    return result_;
  }

 private:
  bool traces() const { return !mode_.trace.empty() && context_.ranks().leads(); }
  int64_t vocabulary() const { return network_.model.config().decoder.vocabulary; }
  int64_t trace_bytes() const { return traces() ? f32_bytes({max_tokens_, vocabulary()}) : 0; }

  void note(const Message& text) const { notes_to(observer_)(text); }

  void progress(const char* stage, double done, int64_t total) const {
    if (observer_.on_progress) observer_.on_progress({stage, done, total});
  }

  void read_prompt() {
    const int64_t longest = network_.model.config().longest_text;
    within<int64_t>("{max_tokens}", max_tokens_, 1, longest);
    if (mode_.only_to_plan && (request_.prompt.empty() || !Tokenizer::is_in(folder_))) {
      prompt_.resize(kTypicalTokens);
      return;
    }
    if (!unicode::is_valid(request_.prompt)) throw InputError("the prompt is not valid UTF-8");
    if (!mode_.raw) chat_.emplace(folder_);
    const Tokenizer tokenizer(folder_);
    prompt_ = tokenizer.encode(chat_ ? chat_->render(kInstructions, request_.prompt) : request_.prompt, INT32_MAX).ids;
    spellings_ = tokenizer.spellings();
    held_bytes_ = tokenizer.held_bytes();
    if (prompt_.empty() || (chat_ && unicode::strip(request_.prompt, true, true).empty()))
      throw InputError("the prompt is empty, so there is nothing to rewrite");
    if (std::ranges::max(prompt_) >= vocabulary())
      throw InputError(folder_.path() + ": its tokenizer has more tokens than its model. Download it again, whole");
    if (std::ssize(prompt_) + max_tokens_ > longest) {
      throw InputError(message("the prompt's ", prompt_.size(), " tokens and {max_tokens} ", max_tokens_,
                               " are more than the model's ", longest, ". Shorten the one or lower the other"));
    }
    result_.prompt_tokens = std::ssize(prompt_);
  }

  // No weights stream, since every token would read them again. The last token's work stands for that of each new
  // token.
  Plan plan(const Ranks& rank) {
    Planner::Budget budget = context_.budget(options_.max_memory.value_or(context_.free_bytes()), 0, 0, held_bytes_);
    budget.may_stream = false;
    Planner planner(networks_, rank, budget);
    auto& network = planner.networks().get<LanguageModel>("rewriter");
    network.weights.load(Planner::ignore);
    Work work;
    {
      LanguageModel::Context context = network.model.start(std::ssize(prompt_) + max_tokens_);
      network.model.next_logits(prompt_, context);
      work = planner.take_work();
      context.length += max_tokens_ - 1;
      network.model.next_logits(TokenIds{0}, context);
      work += planner.take_work() * static_cast<double>(max_tokens_ - 1);
    }
    planner.record(network, work, trace_bytes());
    return planner.plan();
  }

  void check_feasible(const Plan& plan) const {
    context_.check_memory(plan, "use a smaller rewriter, or more ranks");
    if (traces()) {
      if (!holds_tensors(mode_.trace))
        throw InputError(mode_.trace + ": must be a .safetensors file. The text goes to standard output");
      std::vector<std::string> inputs;
      for (const auto& [path, metadata] : network_.weights.checkpoint().files) inputs.push_back(path);
      check_writable(mode_.trace, trace_bytes(), inputs);
    }
    context_.check_same_job(
        concat(prompt_.size(), " tokens and at most ", max_tokens_, " more,the prompt ", request_.prompt), network_);
  }

  // The result has each token's logits if a trace is wanted, and is otherwise empty.
  std::vector<Tensor> write_tokens() {
    LanguageModel::Context context = network_.model.start(std::ssize(prompt_) + max_tokens_);
    std::mt19937_64 random(request_.seed);
    std::vector<Tensor> trace;
    TokenIds& tokens = result_.tokens;
    Report::Seconds& seconds = result_.report.seconds;
    const Stopwatch stopwatch;
    while (!has_ended_ && std::ssize(tokens) < max_tokens_) {
      progress("text", static_cast<double>(tokens.size()), max_tokens_);
      const Tensor logits = network_.model.next_logits(tokens.empty() ? prompt_ : TokenIds{tokens.back()}, context);
      if (!all_finite(logits)) throw RunError("the rewriter gave NaN or infinity. Its weights may be damaged");
      if (traces()) trace.push_back(logits);
      const double chance = static_cast<double>(random() >> 11) * 0x1p-53;
      tokens.push_back(context_.ranks().agree(draw(candidates_of(logits.floats(), result_.rule), chance)));
      has_ended_ = std::ranges::count(end_tokens_, tokens.back()) > 0;
      if (tokens.size() == 1) seconds.text = stopwatch.seconds();
    }
    seconds.decode = stopwatch.seconds() - seconds.text;
    return trace;
  }

  std::string text_of_tokens() {
    std::string bytes;
    for (const int64_t token : std::span(result_.tokens).first(result_.tokens.size() - (has_ended_ ? 1 : 0)))
      bytes += spellings_[token];
    std::string text = unicode::made_valid(bytes);
    if (!chat_) return text;
    const std::string_view answer = chat_->answer_in(text);
    if (answer.empty()) {
      if (has_ended_) throw RunError(message("the rewriter wrote nothing. Try another {seed}"));
      throw RunError(
          message("the rewriter had not begun its answer. Raise {max_tokens}, or use a model that doesn't think"));
    }
    if (!has_ended_) note(message("the rewriter was cut off after ", max_tokens_, " tokens ({max_tokens})"));
    return std::string(answer);
  }

  void write_trace(const std::vector<Tensor>& logits) const {
    const TokenIds& tokens = result_.tokens;
    OutputFile file(mode_.trace);
    file.write(safetensors_header(
        {{"tokens", {std::ssize(tokens)}, DType::i64}, {"logits", {std::ssize(tokens), vocabulary()}}}, {}));
    file.write({reinterpret_cast<const char*>(tokens.data()), tokens.size() * sizeof(int64_t)});
    for (const Tensor& row : logits) file.write(row);
    file.publish();
  }

  const Options& options_;
  Request request_;
  const RewriteMode& mode_;
  int64_t max_tokens_ = request_.max_tokens.value_or(kUsualMaxTokens);
  const Observer& observer_;
  QwenFolder folder_;
  RankContext& context_;
  Networks networks_{folder_, context_.ops(), context_.ranks()};
  Network<LanguageModel>& network_ = networks_.get<LanguageModel>("rewriter");
  std::optional<ChatTemplate> chat_;
  std::unordered_map<int64_t, std::string> spellings_;
  int64_t held_bytes_ = 0;
  TokenIds prompt_;
  TokenIds end_tokens_ = folder_.end_tokens();
  bool has_ended_ = false;
  Rewritten result_;
};

}  // namespace

std::shared_ptr<RankContext> context_for_rewriter(const Options& options, const Launch& launch) {
  return std::make_shared<RankContext>(options, Launch{launch.world, launch.planned_ranks}, kUsualType);
}

Rewritten rewrite_prompt(const Options& options, RankContext& context, const Request& request, const RewriteMode& mode,
                         const Observer& observer) {
  Backend& backend = context.ops().backend();
  try {
    Rewritten result = Rewriting(options, context, request, mode, observer).run();
    backend.trim();
    return result;
  } catch (...) {
    backend.trim();
    throw;
  }
}

}  // namespace mutoscope
