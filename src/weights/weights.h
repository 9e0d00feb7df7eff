#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <set>
#include <string>
#include <thread>

#include "backends/ops.h"
#include "formats/checkpoint.h"
#include "ranks/ranks.h"
#include "weights/held_weight.h"
#include "weights/side_branch.h"

namespace mutoscope {

class WeightSet;

// A weight as a layer declares it.
struct Declaration {
  // A stack has a matrix for each piece.
  enum class Form : uint8_t { plain, matrix, filter, stack };

  Layout layout;
  Shape shape;  // as it is held
  Form form = Form::plain;
  DType dtype = DType::f32;
  // An optional rewrite of the laid-out values, on the host.
  std::function<Tensor(const Tensor&)> transform;
  // Keeps a block's matrix in `dtype` in an 8-bit run.
  bool sensitive = false;
  // A transient matrix is used once in a job, so it is loaded for that use alone, and is never resident.
  bool transient = false;
};

// It loads from the checkpoint when it is first used, and again after each release.
class Weight {
 public:
  // Gives the laid-out rows, in order.
  using Builder = std::function<std::vector<PatchedRows>()>;

  Weight(const WeightSet& set, Declaration declaration);

  const Declaration& declaration() const { return declaration_; }
  // Whether it is held as its file has it, and so can take no LoRA into itself.
  bool stays_quantized() const { return holding_ != Holding::packed; }
  // It holds this much between its uses.
  int64_t bytes() const;
  // Loading it takes this much of the host's memory on the way.
  int64_t staging_bytes() const;
  bool is_loaded() const { return static_cast<bool>(held_); }

  // From now on it is multiplied in this 8-bit format, if it is a matrix that can be. It is not yet loaded.
  void round_to(DType format);
  // For the plain form.
  const Tensor& tensor();
  // For filters and stacks.
  const Packed& packed();
  // One that stays quantised is decoded here, unless an earlier result is still held.
  std::shared_ptr<const Packed> matrix();
  void load();
  void release();
  // If it is loaded, `park` keeps a copy in pinned memory, from which it loads until it is released. The result is
  // false if the memory can't be pinned.
  bool park();
  bool is_parked() const { return parked_.has_value(); }
  // A streamed weight leaves the device after its block's turn.
  void end_turn();
  // If it is parked and its last turn used it, it starts to return.
  void prefetch() const;
  // Releases it, and from now on loads it with `builder` or, if that is empty, straight from the checkpoint.
  // `files` are the others that the builder reads.
  void build_with(Builder builder, std::vector<File> files = {});

  std::vector<SideBranch> side_branches;

 private:
  enum class Holding : uint8_t {
    packed,    // in its declared type, or rounded to 8 bits once
    encoded,   // as in its file, and unpacked for each matmul
    integers,  // its file's own, packed once
  };

  void finish_reading();
  Tensor host_values() const;
  QuantizedMatrix read_quantized(QuantizedMatrix::Life life) const;
  std::unique_ptr<Packed> pack_matrix() const;
  std::unique_ptr<Packed> unpack(const QuantizedMatrix& matrix) const;
  std::vector<Tensor> host_matrices() const;
  std::vector<PatchedRows> parts() const;

  const WeightSet& set_;
  Declaration declaration_;
  std::optional<QuantizedMatrix::Outline> outline_;  // if its file has it quantised
  Holding holding_ = Holding::packed;
  std::optional<DType> eight_bit_;
  bool multiplies_as_stored_ = false;
  Builder builder_;
  std::vector<File> builder_files_;
  HeldWeight held_;
  std::optional<ParkedWeight> parked_;
  bool was_used_ = false;  // in its block's last turn
  std::weak_ptr<const Packed> decoded_;
};

// The weights of one network. Declaring checks names and shapes against the checkpoint's headers and reads no data, so
// building a model is how a checkpoint is checked.
class WeightSet {
 public:
  // One block's time to run. If it streams, its weights go when this does. Meanwhile the next block that streams is
  // copied to the device, or read from the disk.
  class Turn {
   public:
    Turn(WeightSet& weights, int64_t block);
    Turn(const Turn&) = delete;
    Turn& operator=(const Turn&) = delete;
    ~Turn();

    // This comes after the block has run, and parks it if it is to be pinned.
    void finish();

   private:
    WeightSet& weights_;
    int64_t block_;
    std::jthread reader_;
  };

  WeightSet(Ops& ops, Checkpoint checkpoint, Ranks ranks = {})
      : ops_(ops), checkpoint_(std::move(checkpoint)), ranks_(std::move(ranks)) {}
  WeightSet(const WeightSet&) = delete;
  WeightSet& operator=(const WeightSet&) = delete;

  Ops& ops() const { return ops_; }
  const Checkpoint& checkpoint() const { return checkpoint_; }
  const Ranks& ranks() const { return ranks_; }
  // This rank's share of an attention's heads. The widest attention limits how many ranks can share the network.
  HeadShare share_heads(int64_t heads, int64_t key_heads);
  int64_t most_heads() const { return most_heads_; }

  std::deque<Weight>& all() { return weights_; }
  Weight& declare(Declaration declaration);
  // For a tensor that is never resident, but read with `read` as it is needed.
  void claim(const Piece& piece);
  // To be called once all is declared. Refuses the checkpoint if it has other tensors than those that `is_spare` knows.
  void refuse_unclaimed(const std::function<bool(std::string_view name)>& is_spare) const;
  int64_t claimed_count() const { return std::ssize(claimed_); }

  // A placeholder if the back end only plans.
  Tensor read(const Layout& layout) const;
  Tensor read_alone(Piece piece) const;
  // The same, except that a GPU decodes a quantised piece, and keeps the result.
  Tensor decode_alone(Piece piece) const;
  // A claimed tensor, in f32 on the host.
  Tensor read_floats(const Piece& piece) const;
  // Some rows of a claimed tensor, in f32 on the device.
  Tensor upload_rows(Piece table, std::span<const int64_t> rows) const;
  // These two come before and after each `read`, as they do for a File.
  void prepare(const Layout& layout) const;
  void finish_reading(const Layout& layout) const;

  // The weights from `first_weight` on are a block. Blocks<> calls this. Nearly all arithmetic is in blocks, so an
  // 8-bit run rounds only their matrices, and leaves the embedders and heads that everything passes through.
  void add_block(size_t first_weight, bool sensitive);
  int64_t block_count() const { return std::ssize(blocks_); }
  int64_t block_bytes(int64_t block) const;
  // From now on this many blocks are not kept on the device, but loaded for each of their turns. They are spread
  // evenly, so that each has as long as can be to arrive.
  void stream(int64_t blocks);
  // The same for the fewest blocks that hold this many bytes. Up to `pinned_bytes` of them wait in pinned memory.
  void stream_bytes(int64_t bytes, int64_t pinned_bytes = 0);
  // The pinned memory goes back to the system.
  void unpin() { stream(streamed_); }
  int64_t bytes_if_streamed(int64_t blocks) const;
  int64_t streamed_bytes() const { return bytes_if_streamed(streamed_); }

  // Loads all that does not stream. `progress` gets the fraction done.
  void load(const std::function<void(double)>& progress);
  void release();
  int64_t bytes() const;
  int64_t loaded_bytes() const;
  // The most host memory that loading one weight takes on the way.
  int64_t staging_bytes() const;

 private:
  struct Range {
    size_t first;
    size_t end;
    bool is_pinned = false;
  };

  bool streams(int64_t block, int64_t count) const {
    return (block + 1) * count / block_count() > block * count / block_count();
  }
  bool streams(int64_t block) const { return streams(block, streamed_); }
  std::ranges::subrange<std::deque<Weight>::iterator> weights_in(int64_t block) {
    return {weights_.begin() + blocks_[block].first, weights_.begin() + blocks_[block].end};
  }

  Ops& ops_;
  Checkpoint checkpoint_;
  Ranks ranks_;
  int64_t most_heads_ = 1;
  std::deque<Weight> weights_;  // never moves them
  std::set<std::string> claimed_;
  std::vector<Range> blocks_;
  int64_t streamed_ = 0;
};

// A place in a checkpoint's tree of names, from which a layer declares its weights.
class Scope {
 public:
  explicit Scope(WeightSet& weights) : weights_(&weights) {}

  Scope operator/(std::string_view name) const;
  Scope operator/(int64_t index) const { return *this / std::to_string(index); }

  const std::string& name() const { return name_; }
  WeightSet& weights() const { return *weights_; }
  Ops& ops() const { return weights_->ops(); }

  // What this process holds of some heads, or of a feed-forward's hidden channels. Layers take these as their sizes.
  HeadShare heads(int64_t count, int64_t key_heads) const { return weights_->share_heads(count, key_heads); }
  Share heads(int64_t count) const { return heads(count, count).queries; }
  Share channels(int64_t count) const { return weights_->ranks().channels(count); }

  // The tensor of this name, in f32, stored with one shape and held with another.
  Weight& plain(Shape stored, Shape held) const;
  Weight& plain(const Shape& shape) const { return plain(shape, shape); }
  // A share of a vector.
  Weight& part(const Share& share) const;
  // With each value changed as it loads.
  Weight& rewritten(const Shape& shape, float (*change)(float)) const;
  // Held as [out, in, taps, rows, columns].
  Weight& filter(Shape stored, Shape held, DType dtype) const;

 private:
  WeightSet* weights_;
  std::string name_;
};

}  // namespace mutoscope
