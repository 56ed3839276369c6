// What shaders are built from. Each definition starts in the first column, and a shader gets those
// that it names. `NN` makes one for 32 and one for 64 bits.

// Threads

override block_x: u32 = 256u;
override block_y: u32 = 1u;
override block_z: u32 = 1u;
override dynamic_bytes: u32 = 0u;
var<private> thread_idx: vec3u;
var<private> linear: u32;
var<private> skip: u32;
var<private> was_missed: bool;
var<workgroup> arrivals: array<atomic<u32>, 1>;
var<workgroup> verdict: u32;
// Operations take turns with the two halves of these, so that each needs only one barrier.
var<private> turn: u32;
var<workgroup> lanes: array<u32, (block_x * block_y * block_z + 31u) / 32u * 64u>;
var<workgroup> votes: array<atomic<u32>, 64>;
var<workgroup> awaited: array<atomic<u32>, 64>;
var<workgroup> last_attended: array<atomic<u32>, 2>;

// Naga can abort the process after it has folded an override into a vector.
fn unfolded(x: u32) -> u32 { return x; }
fn my_word() -> u32 { return linear / 32u * 2u + turn % 2u; }
fn my_bit() -> u32 { return 1u << (linear % 32u); }
// No compiler can see through this. Some specialise a shader on parameters at fixed places.
fn zero() -> u32 { return parameters[parameters[0].x].x; }

fn count_threads(takes_part: bool) -> u32 {
  if takes_part { atomicAdd(&arrivals[0], 1u); }
  workgroupBarrier();
  if linear == 0u { verdict = atomicExchange(&arrivals[0], 0u); }
  return workgroupUniformLoad(&verdict);
}

// A thread that others would have waited for must not turn up at a later barrier instead.
fn attend(is_awaited: bool, site: u32) {
  if skip == 0u && was_missed { atomicMax(&status, site); }
  was_missed |= (skip != 0u) & is_awaited;
}

fn call_block() { if skip == 0u { atomicStore(&last_attended[turn % 2u], turn); } }
fn answer_block(site: u32) { attend(atomicLoad(&last_attended[turn % 2u]) == turn, site); }
fn call_warp(mask: u32) { if skip == 0u { atomicOr(&awaited[my_word()], mask); } }
fn answer_warp(site: u32) { attend((atomicAnd(&awaited[my_word()], ~my_bit()) & my_bit()) != 0u, site); }

fn shuffle(value: u32, source: u32) -> u32 {
  lanes[my_word() * 32u + linear % 32u] = value;
  workgroupBarrier();
  return lanes[my_word() * 32u + source];
}

fn ballot(predicate: bool) -> u32 {
  if predicate && skip == 0u { atomicOr(&votes[my_word()], my_bit()); }
  else { atomicAnd(&votes[my_word()], ~my_bit()); }
  workgroupBarrier();
  return atomicLoad(&votes[my_word()]);
}

fn matching(value: u32) -> u32 {
  turn++;
  lanes[my_word() * 32u + linear % 32u] = value;
  workgroupBarrier();
  var result = 0u;
  for (var i = 0u; i < 32u; i++) { result |= u32(lanes[my_word() * 32u + i] == value) << i; }
  return result;
}

// Once a driver has run out of loop iterations, every loop ends after its first.
fn loops_still_work() -> bool {
  var count = 0u;
  loop {
    count++;
    if count >= zero() + 2u { break; }
  }
  return count == zero() + 2u;
}

// Integers. A division gives the quotient and then the remainder, and zeros for a zero divisor.

fn divide_unsigned32(a: u32, b: u32) -> vec2u { return select(vec2u(a / b, a % b), vec2u(), b == 0u); }

fn divide_signed32(a: u32, b: u32) -> vec2u {
  let sizes = divide_unsigned32(select(a, 0u - a, i32(a) < 0), select(b, 0u - b, i32(b) < 0));
  let differ = i32(a ^ b) < 0;
  let quotient = select(sizes.x, 0u - sizes.x, differ);
  let rest = select(sizes.y, 0u - sizes.y, i32(a) < 0);
  return select(vec2u(quotient, rest), vec2u(quotient - 1u, rest + b), differ & (rest != 0u));
}

fn shift_left32(a: u32, n: u32) -> u32 { return select(0u, a << n, n < 32u); }
fn shift_right32(a: u32, n: u32) -> u32 { return select(0u, a >> n, n < 32u); }
fn shift_signed32(a: u32, n: u32) -> u32 { return u32(i32(a) >> min(n, 31u)); }

fn widen(a: u32) -> vec2u { return vec2u(a, u32(i32(a) >> 31u)); }
fn join(a: vec2u) -> u64 { return u64(a.x) | (u64(a.y) << 32u); }
fn halves(a: u64) -> vec2u { return vec2u(u32(a), u32(a >> 32u)); }
fn add64(a: vec2u, b: vec2u) -> vec2u { return a + b + vec2u(0u, u32(a.x + b.x < a.x)); }
fn sub64(a: vec2u, b: vec2u) -> vec2u { return a - b - vec2u(0u, u32(a.x < b.x)); }
fn negate_if(a: vec2u, condition: bool) -> vec2u { return select(a, sub64(vec2u(), a), condition); }
fn less_unsigned64(a: vec2u, b: vec2u) -> bool { return select(a.y < b.y, a.x < b.x, a.y == b.y); }
fn less_signed64(a: vec2u, b: vec2u) -> bool { return select(i32(a.y) < i32(b.y), a.x < b.x, a.y == b.y); }
fn popcount64(a: vec2u) -> vec2u { return vec2u(countOneBits(a.x) + countOneBits(a.y), 0u); }
fn bit_reverse64(a: vec2u) -> vec2u { return reverseBits(a).yx; }

fn clz64(a: vec2u) -> vec2u {
  return vec2u(select(countLeadingZeros(a.y), 32u + countLeadingZeros(a.x), a.y == 0u), 0u);
}

fn mul64(a: vec2u, b: vec2u) -> vec2u {
  let first = (a.x >> 16u) * (b.x & 0xffffu) + (((a.x & 0xffffu) * (b.x & 0xffffu)) >> 16u);
  let second = (a.x & 0xffffu) * (b.x >> 16u) + (first & 0xffffu);
  let high = (a.x >> 16u) * (b.x >> 16u) + (first >> 16u) + (second >> 16u);
  return vec2u(a.x * b.x, high + a.x * b.y + a.y * b.x);
}

fn shift_left64(a: vec2u, n: u32) -> vec2u {
  let carried = select(shift_left32(a.x, n - 32u), shift_right32(a.x, 32u - n), n < 32u);
  return vec2u(shift_left32(a.x, n), shift_left32(a.y, n) | carried);
}

fn shift_right64(a: vec2u, n: u32) -> vec2u {
  let carried = select(shift_right32(a.y, n - 32u), shift_left32(a.y, 32u - n), n < 32u);
  return vec2u(shift_right32(a.x, n) | carried, shift_right32(a.y, n));
}

fn shift_signed64(a: vec2u, n: u32) -> vec2u {
  let signs = widen(a.y).yy;
  return shift_right64(a ^ signs, n) ^ signs;
}

fn divide_unsigned64(a: vec2u, b: vec2u) -> vec4u {
  if (a.y | b.y) == 0u || (b.x | b.y) == 0u {
    let low = divide_unsigned32(a.x, b.x);
    return vec4u(low.x, 0u, low.y, 0u);
  }
  var quotient = vec2u();
  var rest = a;
  while !less_unsigned64(rest, b) {
    // A float a little under the true quotient gives some 20 bits of it at each turn.
    let guess = max(1, unsigned_to_f32(rest) / unsigned_to_f32(b) * 0x1.ffffp-1f);
    let step = saturate32(guess, ~vec2u(), vec2u());
    quotient = add64(quotient, step);
    rest = sub64(rest, mul64(step, b));
  }
  return vec4u(quotient, rest);
}

fn divide_signed64(a: vec2u, b: vec2u) -> vec4u {
  let sizes = divide_unsigned64(negate_if(a, i32(a.y) < 0), negate_if(b, i32(b.y) < 0));
  let differ = i32(a.y ^ b.y) < 0;
  let quotient = negate_if(sizes.xy, differ);
  let rest = negate_if(sizes.zw, i32(a.y) < 0);
  let floored = vec4u(sub64(quotient, vec2u(1u, 0u)), add64(rest, b));
  return select(vec4u(quotient, rest), floored, differ & any(rest != vec2u()));
}

// Floats

fn to_bits64(x: f64) -> vec2u { return halves(bitcast<u64>(x)); }
fn from_bits64(a: vec2u) -> f64 { return bitcast<f64>(join(a)); }
fn flip32(x: f32, bits: u32) -> f32 { return bitcast<f32>(bitcast<u32>(x) ^ bits); }
fn flip64(x: f64, bits: u32) -> f64 { return bitcast<f64>(bitcast<u64>(x) ^ (u64(bits) << 32u)); }
fn sign32(x: f32) -> u32 { return bitcast<u32>(x) & 0x80000000u; }
fn sign64(x: f64) -> u32 { return to_bits64(x).y & 0x80000000u; }
fn is_nan32(x: f32) -> bool { return (bitcast<u32>(x) << 1u) > 0xff000000u; }
fn is_nan64(x: f64) -> bool { return (bitcast<u64>(x) << 1u) > (u64(0xffe00000u) << 32u); }
// With `^`, two of these would cancel.
fn keep32(x: f32) -> f32 { return bitcast<f32>(bitcast<u32>(x) | zero()); }
fn keep64(x: f64) -> f64 { return bitcast<f64>(bitcast<u64>(x) | u64(zero())); }
fn negNN(x: fNN) -> fNN { return flipNN(x, 0x80000000u); }
fn absNN(x: fNN) -> fNN { return flipNN(x, signNN(x)); }
fn copysignNN(x: fNN, y: fNN) -> fNN { return flipNN(x, signNN(x) ^ signNN(y)); }
fn minNN(a: fNN, b: fNN) -> fNN { return select(b, a, is_nanNN(b) | (!is_nanNN(a) & (a < b))); }
fn maxNN(a: fNN, b: fNN) -> fNN { return select(b, a, is_nanNN(b) | (!is_nanNN(a) & (a > b))); }
fn divide64(a: f64, b: f64) -> f64 { return keep64(keep64(a) / keep64(b)); }
fn sqrt64(x: f64) -> f64 { return keep64(sqrt(x)); }
// Mesa 22.3 rounds an f64 wrongly. These leave the sign to the caller.
fn round64(x: f64) -> f64 {
  return select(abs64(x), keep64(keep64(abs64(x) + 0x1p52lf) - 0x1p52lf), abs64(x) < 0x1p52lf);
}
fn trunc64(x: f64) -> f64 { return round64(x) - select(0.0lf, 1.0lf, round64(x) > abs64(x)); }
fn away64(x: f64) -> f64 { return round64(x) + select(0.0lf, 1.0lf, round64(x) < abs64(x)); }
fn floor64(x: f64) -> f64 { return select(trunc64(x), away64(x), sign64(x) != 0u); }
fn ceil64(x: f64) -> f64 { return select(away64(x), trunc64(x), sign64(x) != 0u); }
fn digits32(bits: u32) -> u32 { return (bits & 0x7fffffu) | 0x800000u; }
fn exponent32(bits: u32) -> u32 { return (bits >> 23u) & 0xffu; }

// WGSL's quotient and root may be a few units off. Their exact remainders put them right.
fn divide32(a: f32, b: f32) -> f32 {
  let x = bitcast<u32>(a);
  let y = bitcast<u32>(b);
  let below = digits32(y);
  let is_less = u32(digits32(x) < below);
  let above = digits32(x) << is_less;
  let exponent = exponent32(x) - exponent32(y) + 126u - is_less;
  if max(max(exponent32(x) - 1u, exponent32(y) - 1u), exponent) >= 254u {
    return keep32(keep32(a) / keep32(b));
  }
  var q = u32(f32(above) / f32(below) * 0x1p24f);
  q += u32(i32(floor(f32(i32((above << 24u) - q * below)) / f32(below))));
  let rest = i32((above << 24u) - q * below);
  q = q - u32(rest < 0) + u32(rest >= i32(below));
  return bitcast<f32>((exponent << 23u) + ((q + 1u) >> 1u) + ((x ^ y) & 0x80000000u));
}

fn sqrt32(x: f32) -> f32 {
  let bits = bitcast<u32>(x);
  if (bits >> 23u) - 1u >= 254u { return select(keep32(sqrt(x)), bitcast<f32>(~zero()), x < 0); }
  let m = digits32(bits) << ((exponent32(bits) + 1u) & 1u);
  var q = u32(sqrt(f32(m) * 0x1p-23f) * 0x1p24f);
  q += u32(i32(floor(f32(i32((m << 25u) - q * q)) / f32(2u * q))));
  let rest = i32((m << 25u) - q * q);
  q = q - u32(rest < 0) + u32(rest > i32(2u * q));
  return bitcast<f32>((((exponent32(bits) + 125u) >> 1u) << 23u) + ((q + 1u) >> 1u));
}

// Conversions

fn whole_part(digits: vec2u, exponent: i32, last: i32) -> vec2u {
  let up = shift_left64(digits, u32(exponent - last));
  let moved = select(shift_right64(digits, u32(last - exponent)), up, exponent >= last);
  return select(moved, ~vec2u(), exponent > 63);
}

fn size32(x: f32) -> vec2u {
  let bits = bitcast<u32>(x);
  return whole_part(vec2u(digits32(bits), 0u), i32(exponent32(bits)) - 127, 23);
}

fn size64(x: f64) -> vec2u {
  let bits = to_bits64(x);
  let exponent = i32((bits.y >> 20u) & 0x7ffu) - 1023;
  return whole_part(vec2u(bits.x, (bits.y & 0xfffffu) | 0x100000u), exponent, 52);
}

fn saturateNN(x: fNN, most: vec2u, least: vec2u) -> vec2u {
  let size = sizeNN(x);
  let bound = select(select(most, least, signNN(x) != 0u), vec2u(), is_nanNN(x));
  return negate_if(select(bound, size, less_unsigned64(size, bound)), signNN(x) != 0u);
}

fn saturate_i32(x: f32) -> u32 {
  let inside = u32(i32(clamp(x, -0x1p31f, 0x1.fffffep30f)));
  return select(select(inside, 0x7fffffffu, x >= 0x1p31f), 0u, is_nan32(x));
}

// The bits that are dropped leave a one behind, so that the rounding is that of the whole number.
fn unsigned_to_f32(a: vec2u) -> f32 {
  let dropped = 32u - countLeadingZeros(a.y);
  let top = shift_right64(a, dropped).x | u32(shift_left32(a.x, 32u - dropped) != 0u);
  return keep32(f32(top) * bitcast<f32>((dropped + 127u) << 23u));
}

fn unsigned_to_f64(a: vec2u) -> f64 { return keep64(keep64(f64(a.y) * 0x1p32lf) + f64(a.x)); }

fn signed_to_fNN(a: vec2u) -> fNN {
  return flipNN(unsigned_to_fNN(negate_if(a, i32(a.y) < 0)), a.y & 0x80000000u);
}
