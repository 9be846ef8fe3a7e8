const [LEFT, WIDTH, ROW] = [190, 420, 32];

/** Bars for rows of `[name, CPU per event, Redis's share of it]`. */
export function chart(rows) {
  const scale = WIDTH / Math.max(...rows.map(([, cpu]) => cpu));
  const bars = rows.map(([name, cpu, inRedis], index) => {
    const y = 44 + index * ROW;
    const bar = (from, length, fill) =>
      `<rect x="${(LEFT + from * scale).toFixed(1)}" y="${y}" width="${(length * scale).toFixed(1)}" height="20" fill="${fill}"/>`;
    return [
      `<text x="${LEFT - 10}" y="${y + 15}" text-anchor="end">${name}</text>`,
      bar(0, cpu - inRedis, name.startsWith("Throughline") ? "#2a5fd8" : "#aab2bf"),
      bar(cpu - inRedis, inRedis, "#c23434"),
      `<text x="${(LEFT + cpu * scale + 8).toFixed(1)}" y="${y + 15}">${Math.round(cpu)}</text>`,
    ].join("");
  });
  const title = "Microseconds of CPU per event, 100 streams at 50 events a second (red: in Redis)";
  return `<svg xmlns="http://www.w3.org/2000/svg" width="660" height="${52 + rows.length * ROW}" font-family="system-ui, sans-serif" font-size="13" fill="#1b2230">
<title>${title}</title>
<rect width="100%" height="100%" fill="#fff"/><text x="16" y="26" font-weight="600">${title}</text>
${bars.join("\n")}
</svg>
`;
}
