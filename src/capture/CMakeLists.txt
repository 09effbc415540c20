hwtrace_layer(capture hwtrace_x86 hwtrace_image hwtrace_recording)

# Adds the files of the calling subfolder, one source, to the layer.
function(hwtrace_capture_source)
  file(GLOB sources CONFIGURE_DEPENDS *.cpp *.S)
  target_sources(hwtrace_capture PRIVATE ${sources})
endfunction()

hwtrace_add_subdirectories(.)
