// Rectangles as { x, y, width, height }.
export function overlap(a, b) {
  const [x, y] = [Math.max(a.x, b.x), Math.max(a.y, b.y)];
  const [width, height] = [Math.min(a.x + a.width, b.x + b.width) - x, Math.min(a.y + a.height, b.y + b.height) - y];
  return width > 0 && height > 0 ? { x, y, width, height } : null;
}

export const holds = (outer, { x, y, width = 0, height = 0 }) => x >= outer.x && y >= outer.y && x + width <= outer.x + outer.width && y + height <= outer.y + outer.height;

export const scaled = ({ x, y, width, height }, factor) => ({ x: x * factor, y: y * factor, width: width * factor, height: height * factor });

export const grown = ({ x, y, width, height }, margin) => ({ x: x - margin, y: y - margin, width: width + 2 * margin, height: height + 2 * margin });

export const centre = ({ x, y, width, height }) => ({ x: x + width / 2, y: y + height / 2 });

export const asText = ({ x, y, width, height }) => [x, y, width, height].join();
