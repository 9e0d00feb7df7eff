#include "ranks/world.h"

#include "core/text.h"
#include "mutoscope/error.h"
#include "platform/machine.h"
#include "platform/module.h"

namespace mutoscope {
namespace {

bool is_several(const char* variable) {
  const std::string count = environment_variable(variable);
  return !count.empty() && count != "1";
}

}  // namespace

std::unique_ptr<World> World::join(const std::stop_token& signalled) {
  const bool under_slurm = is_several("SLURM_STEP_NUM_TASKS") && !environment_variable("PMIX_RANK").empty();
  if (!is_several("OMPI_COMM_WORLD_SIZE") && !under_slurm) {
    // Each would otherwise make the whole video on its own.
    if (is_several("PMI_SIZE"))
      throw InputError("this launcher is not supported. Use Open MPI's mpirun, or srun --mpi=pmix");
    return std::make_unique<World>(signalled);
  }
  try {
    return std::unique_ptr<World>(load_function<WorldFactory>("mpi", "mutoscope_create_world")(signalled));
  } catch (const InputError& cause) {
    throw InputError(concat("several ranks need Open MPI, but ", cause.what(), ". Build with it, or run one rank"));
  }
}

}  // namespace mutoscope
