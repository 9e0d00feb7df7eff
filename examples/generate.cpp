// Makes the demo clip, with a LoRA if one is named: generate [LORA]
#include <mutoscope/pipeline.h>

#include <iostream>

int main(int argc, char** argv) try {
  mutoscope::Pipeline pipeline({.model = "demo"});
  if (argc > 1) pipeline.bind({{.adapter = pipeline.add_adapter(argv[1]), .strengths = {0.8}}});

  const auto show = [](const mutoscope::Frame& frame) { std::cout << "frame " << frame.index << '\n'; };
  pipeline.generate({.prompt = "a red circle moving left", .output = "demo.mp4"}, {.on_frame = show});
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
