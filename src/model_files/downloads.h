#pragma once

#include <functional>
#include <list>
#include <map>
#include <set>

#include "formats/staging.h"
#include "model_files/family.h"
#include "model_files/needed_files.h"
#include "ranks/group.h"

namespace mutoscope {

// Turns names on Hugging Face into local paths. Each string that is added is changed in place by a later fetch, and a
// local path stays as it is. A path may lead to outlines, which last as long as this object.
class Downloads {
 public:
  explicit Downloads(const Observer& observer);

  void add_model(Options& options, const PartNames& needed, Families families);
  void add_network(std::string& name, std::string_view part);
  // Adds the networks that its settings name, such as an upsampler and its LoRAs.
  void add_networks_of(Request& request);

  // Before a large download the paths lead to outlines, and `check` can refuse the job. Either all of `ranks` check
  // or none does, so they may do it together.
  void fetch(const std::function<void()>& check = {}, Group* ranks = nullptr);
  // Of weights that are not in the cache, takes the headers alone.
  void fetch_outlines();

 private:
  struct Item {
    std::string& path;
    hub::Repository& repository;
    NeededFiles files;
  };
  using Wanted = std::set<std::pair<hub::Repository*, std::string>>;

  hub::Repository& repository_of(const hub::Name& name);
  // Makes do with the headers of its weights, unless they show that a needed part is in there.
  static void spare_unless_needed(Item& item, const PartNames& needed, Families families);
  // All that must come whole.
  Wanted wanted(bool outlining) const;
  void download(const Wanted& files) const;
  void point_at_files(Item& item, bool outlining);

  Observer observer_;
  std::map<std::string, hub::Repository> repositories_;
  std::list<Item> items_;
  std::list<Staging> outlines_;
};

// With all of the model's parts on disk.
Options downloaded(Options options, Families families, const Observer& observer);
std::string downloaded(std::string name, std::string_view part, const Observer& observer);

}  // namespace mutoscope
