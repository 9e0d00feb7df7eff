# Builds every file under `folder` into `target`, as the std::span<const EmbeddedFile> that `function` returns.
# The assembler includes the bytes, which is far quicker than compiling them as an array.
function(embed_folder target function header folder)
  file(GLOB_RECURSE files RELATIVE "${folder}" CONFIGURE_DEPENDS "${folder}/*")
  set(symbols "")
  set(entries "")
  foreach(file IN LISTS files)
    set(path "${folder}/${file}")
    file(SIZE "${path}" size)
    # The hash makes the source change with the file, since neither the compiler nor ccache looks into .incbin.
    file(SHA1 "${path}" hash)
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${path}")
    string(MAKE_C_IDENTIFIER "${function}_${file}_${hash}" symbol)
    string(APPEND symbols
      "asm(\".pushsection .rodata\\n${symbol}: .incbin \\\"${path}\\\"\\n.popsection\");\n"
      "extern \"C\" [[gnu::visibility(\"hidden\")]] const char ${symbol}[];\n")
    string(APPEND entries "      {\"${file}\", {${symbol}, ${size}}},\n")
  endforeach()

  set(source "${CMAKE_CURRENT_BINARY_DIR}/${function}.cpp")
  file(CONFIGURE OUTPUT "${source}" @ONLY CONTENT [[
#include "@header@"

@symbols@
std::span<const mutoscope::EmbeddedFile> mutoscope::@function@() {
  static constexpr EmbeddedFile kFiles[] = {
@entries@  };
  return kFiles;
}
]])
  target_sources(${target} PRIVATE "${source}")
endfunction()
