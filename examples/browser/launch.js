// Launches a shader from `kernel.compile(..., arch="webgpu").wgsl`, by the layout in its first line.

const SETTERS = {
  i8: "setInt8", i16: "setInt16", i32: "setInt32", i64: "setBigInt64",
  u8: "setUint8", u16: "setUint16", u32: "setUint32", u64: "setBigUint64",
  f16: "setFloat16", f32: "setFloat32",
};

function bufferOf(device, bytes, usage) {
  const buffer = device.createBuffer({ size: bytes.length, usage: usage | GPUBufferUsage.COPY_DST });
  device.queue.writeBuffer(buffer, 0, bytes);
  return buffer;
}

function parameters(layout, values) {
  const view = new DataView(new ArrayBuffer(layout.parameter_bytes));
  for (const { name, offset, type, least = -Infinity, multiple } of layout.parameters) {
    if (type === "ptr" || name.startsWith("<")) continue; // arrays start where their buffers do
    const value = values[name];
    if (value === undefined || value < least || (multiple && Number(value) % multiple)) {
      throw new Error(`${name} cannot be ${value}`);
    }
    view[SETTERS[type]](offset, type.endsWith("64") ? BigInt(value) : value, true);
  }
  return new Uint8Array(view.buffer);
}

// `values` has a GPUBuffer for each array, and a number for each other name in the layout.
export async function launch(device, code, grid, [x, y = 1, z = 1], values) {
  const layout = JSON.parse(code.slice(2, code.indexOf("\n")));
  const buffers = layout.bindings.map(({ name, data, bytes }) => {
    if (name === "<parameters>") {
      return bufferOf(device, parameters(layout, values), GPUBufferUsage.UNIFORM);
    }
    if (data) return bufferOf(device, Uint8Array.fromHex(data), GPUBufferUsage.STORAGE);
    return values[name] ?? device.createBuffer({ size: bytes, usage: GPUBufferUsage.STORAGE });
  });
  const group = device.createBindGroupLayout({
    entries: layout.bindings.map(({ type }, binding) => (
      { binding, visibility: GPUShaderStage.COMPUTE, buffer: { type } })),
  });
  const sizes = { block_x: x, block_y: y, block_z: z, dynamic_bytes: values["<shared>"] ?? 0 };
  const pipeline = await device.createComputePipelineAsync({
    layout: device.createPipelineLayout({ bindGroupLayouts: [group] }),
    compute: {
      module: device.createShaderModule({ code }),
      constants: Object.fromEntries(layout.constants.map((name) => [name, sizes[name]])),
    },
  });
  const encoder = device.createCommandEncoder();
  const pass = encoder.beginComputePass();
  const entries = buffers.map((buffer, binding) => ({ binding, resource: { buffer } }));
  pass.setPipeline(pipeline);
  pass.setBindGroup(0, device.createBindGroup({ layout: group, entries }));
  pass.dispatchWorkgroups(...grid);
  pass.end();
  device.queue.submit([encoder.finish()]);
}

export function array(device, size) {
  return device.createBuffer({ size, usage: GPUBufferUsage.STORAGE | GPUBufferUsage.COPY_SRC });
}

export async function read(device, buffer) {
  const usage = GPUBufferUsage.MAP_READ | GPUBufferUsage.COPY_DST;
  const copy = device.createBuffer({ size: buffer.size, usage });
  const encoder = device.createCommandEncoder();
  encoder.copyBufferToBuffer(buffer, 0, copy, 0, buffer.size);
  device.queue.submit([encoder.finish()]);
  await copy.mapAsync(GPUMapMode.READ);
  return copy.getMappedRange();
}
