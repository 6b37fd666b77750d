// Draws the setting that the controls name. Every number comes from explorer.py.
(() => {
  const part = (name) => document.getElementById(`explorer-${name}`);
  const { data, priors } = JSON.parse(part("numbers").textContent);
  const slider = part("scale");
  const MARGIN = { left: 46, right: 8, top: 8, bottom: 36 };
  const slug = (name) => name.replace(" ", "-");

  function add(parent, tag, attributes = {}, text = "") {
    const element = document.createElementNS(parent.namespaceURI, tag);
    for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
    element.textContent = text;
    return parent.appendChild(element);
  }

  // Clears a panel, draws its axes, and returns functions that draw in its coordinates.
  function panel(name, [x, y], xLabel, yLabel) {
    const svg = part(name);
    const { left, top } = MARGIN;
    const width = svg.viewBox.baseVal.width - left - MARGIN.right;
    const height = svg.viewBox.baseVal.height - top - MARGIN.bottom;
    const share = (value, { ends: [low, high] }) => (value - low) / (high - low);
    const place = ([a, b]) => [width * share(a, x), height * (1 - share(b, y))];
    svg.replaceChildren();
    const frame = add(svg, "g", { transform: `translate(${left} ${top})`, "text-anchor": "middle" });
    const label = (text, at) => add(frame, "text", at, String(text).replace("-", "−"));
    add(frame, "path", { class: "axis", d: `M0 0V${height}H${width}` });
    for (const tick of x.ticks) label(tick, { x: place([tick, 0])[0], y: height + 15 });
    for (const tick of y.ticks) label(tick, { x: -5, y: place([0, tick])[1] + 4, "text-anchor": "end" });
    label(xLabel, { x: width / 2, y: height + 31 });
    label(yLabel, { transform: `translate(-34 ${height / 2}) rotate(-90)` });
    const clipped = add(frame, "svg", { width, height });
    const path = (kind, points, end = "") =>
      add(clipped, "path", { class: kind, d: `M${points.map(place).join("L")}${end}` });
    const mark = (kind, point) => {
      const [x, y] = place(point);
      add(clipped, "use", { href: `#explorer-${kind}`, x, y });
    };
    return { path, mark };
  }

  function draw() {
    const prior = priors[part("priors").querySelector(":checked").value];
    const setting = prior.settings[slider.value];
    const { axes } = setting;
    slider.setAttribute("aria-valuetext", setting.scale);
    part("value").textContent = setting.scale;
    part("penalty").textContent = setting.penalty;
    part("rule").textContent = prior.rule;

    panel("density", axes[0], "slope", "density").path("curve", setting.density);
    panel("cost", axes[1], "slope", "penalty").path("curve", setting.cost);

    const plane = panel("plane", axes[2], "level", "slope");
    plane.path("axis", axes[2][0].ends.map((level) => [level, 0]));
    plane.path("axis", axes[2][1].ends.map((slope) => [0, slope]));
    for (const kind of ["prior", "likelihood", "posterior"]) {
      for (const outline of setting[kind]) plane.path(kind, outline, "Z");
    }
    for (const [name, point] of Object.entries(setting.points)) plane.mark(slug(name), point);

    const fit = panel("fit", axes[3], "x", "y");
    fit.path("posterior", setting.band, "Z");
    for (const name of ["least squares", "mean", "mode"]) fit.path(slug(name), setting.lines[name]);
    for (const point of data) fit.mark("mode", point);

    part("table").replaceChildren();
    for (const [name, cells] of Object.entries(setting.table)) {
      const row = add(part("table"), "tr");
      add(row, "th", { scope: "row" }, name);
      for (const cell of cells) add(row, "td", {}, cell);
    }
  }

  priors.forEach(({ name }, value) => {
    const label = add(part("priors"), "label");
    add(label, "input", { type: "radio", name: "explorer-prior", value }).checked = value === 0;
    label.append(` ${name}`);
  });
  slider.max = priors[0].settings.length - 1;
  slider.value = Math.floor(slider.max / 2);
  document.getElementById("explorer").addEventListener("input", draw);
  draw();
})();
