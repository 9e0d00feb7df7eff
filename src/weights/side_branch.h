#pragma once

#include <memory>
#include <vector>

#include "backends/ops.h"
#include "formats/file.h"

namespace mutoscope {

// One LoRA's factors for one matrix [out, in]. They stay in the type and the size that they have in their file, and
// are put together for each matmul, which costs little beside it.
class SideFactors {
 public:
  // A view of the file, and where it goes in `down` [rank, in] or `up` [out, rank]. The rest of `up` is zero.
  struct Tile {
    Tensor values;
    int64_t row;
    int64_t column;
  };

  struct Outline {
    File source;
    std::vector<Tile> down;
    std::vector<Tile> up;
    std::vector<float> scales;  // for each rank
  };

  // Reads nothing.
  SideFactors(Ops& ops, Shape shape, Outline outline)
      : ops_(ops), shape_(std::move(shape)), outline_(std::move(outline)) {}

  int64_t rank() const { return std::ssize(outline_.scales); }
  // f32 [rank] on the device: the scales times this strength.
  Tensor gate(float strength) const;
  // The first use brings the factors to the device, where they stay until they are released.
  std::unique_ptr<Packed> down(DType dtype);
  std::unique_ptr<Packed> up(DType dtype);
  void release();
  // What they take then. If the back end has a copy of their file, they mostly run from that.
  int64_t bytes(bool is_copied) const;

 private:
  std::unique_ptr<Packed> assemble(const std::vector<Tile>& tiles, std::vector<Tensor>& held, Shape shape, DType dtype);

  Ops& ops_;
  Shape shape_;
  Outline outline_;
  std::vector<Tensor> held_down_;
  std::vector<Tensor> held_up_;
};

// Adds strength * up(down(x)) to a linear layer's matmul.
struct SideBranch {
  std::shared_ptr<SideFactors> factors;
  float strength = 1;
  Tensor gate;  // which the first use puts on the device
};

}  // namespace mutoscope
