// Loading what scripts.py wrote. A page that was opened from a file may not fetch, but it may add a script.
"use strict";

const received = new Map();

function receive(name, content) {
  received.set(name, content);
}

const loading = new Map();

function load(name) {
  if (!loading.has(name)) {
    const script = element("script", { src: `page/${name}.js` });
    const loaded = new Promise((resolve, reject) => {
      script.onload = script.onerror = () => {
        if (received.has(name)) resolve(received.get(name));
        else reject(new Error(`Cannot load page/${name}.js. Was the whole folder copied?`));
        received.delete(name);
        loading.delete(name);
        script.remove();
      };
    });
    loading.set(name, loaded);
    document.head.append(script);
  }
  return loading.get(name);
}

const ARRAY_TYPES = {
  uint8: Uint8Array,
  uint16: Uint16Array,
  uint32: Uint32Array,
  float32: Float32Array,
  float64: Float64Array,
};

function unpack({ dtype, bytes }) {
  const text = atob(bytes);
  const buffer = new Uint8Array(text.length);
  for (let index = 0; index < text.length; index++) buffer[index] = text.charCodeAt(index);
  return new ARRAY_TYPES[dtype](buffer.buffer);
}
