// Draws each <figure data-chart> with ECharts. Its data is a `Chart` of chart.py, in which a missing number is null.
"use strict";
(async () => {
  const INK = "#1b2430", MUTED = "#566170", GREY = "#8d97a5", GRID = "#e4e8ed";
  const DAY = 86400000, POINT = 4 / 3, INCH = 100;
  const TEXT = { color: MUTED, fontSize: 12, fontFamily: getComputedStyle(document.body).fontFamily };
  const DASHED = { color: INK, width: 1, type: "dashed" };

  // MLflow shows the page in a frame with no address, where a link to a neighbouring file leads nowhere.
  if (location.protocol === "blob:") document.querySelectorAll("a.file").forEach((link) => link.removeAttribute("href"));

  function unpack(id) {
    const bytes = Uint8Array.from(atob(document.getElementById(id).textContent), (letter) => letter.charCodeAt(0));
    return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).text();
  }

  const element = (tag, properties) => Object.assign(document.createElement(tag), properties);
  const isDated = (axis) => axis.unit === "date" || axis.unit === "instant";
  const moment = (days) => Math.round(days * 86400) * 1000;
  const isoDay = (time) => new Date(time).toISOString().slice(0, 10);

  function show(value, axis) {
    if (value === null || Number.isNaN(value)) return "–";
    if (axis.unit === "date") return isoDay(value);
    if (axis.unit === "instant") return `${new Date(value).toISOString().slice(0, 16).replace("T", " ")} UTC`;
    const options = { percent: { style: "percent" }, money: { notation: "compact" } }[axis.unit];
    const rounded = axis.log ? value : +value.toFixed(10) + 0;
    return rounded.toLocaleString("en-US", { maximumSignificantDigits: 4, ...options }).replace("-", "−");
  }

  // A tooltip is built from elements, and never from markup, so that a name stays text.
  function tooltip(trigger, linesOf) {
    const formatter = (hovered) => {
      const box = element("div", { className: "tip" });
      for (const [text, colour] of linesOf(hovered)) {
        box.appendChild(element("div", { textContent: text, className: colour ? "keyed" : "" })).style.setProperty("--colour", colour ?? "");
      }
      return box;
    };
    return { trigger, formatter, confine: true, transitionDuration: 0, padding: [4, 8], textStyle: { ...TEXT, color: INK } };
  }

  function axisOption(axis, isAcross, width) {
    const labels = { ...TEXT, hideOverlap: true };
    const common = { axisLine: { show: false }, axisTick: { show: false }, splitLine: { show: true, lineStyle: { color: GRID } } };
    if (isDated(axis)) {
      const formatter = { year: "{yyyy}", month: "{MMM}", day: "{d} {MMM}", hour: "{HH}:{mm}" };
      return { ...common, type: "time", splitNumber: width < 500 ? 4 : 8, axisLabel: { ...labels, formatter } };
    }
    return {
      ...common,
      type: axis.log ? "log" : "value",
      scale: true,
      min: axis.limits?.[0],
      max: axis.limits?.[1],
      splitNumber: isAcross && width > 500 ? 6 : 3,
      minInterval: axis.unit === "count" ? 1 : undefined,
      axisLabel: { ...labels, formatter: (value) => show(value, axis) },
    };
  }

  function linesOption(panel, width, hidden, hasSlider) {
    const dated = isDated(panel.x), lines = panel.lines.filter((line) => !hidden.has(line.name));
    const series = lines.map((line) => ({
      type: "line",
      data: line.x.map((x, at) => [dated ? moment(x) : x, line.y[at]]),
      showSymbol: line.dot > 0,
      symbol: "circle",
      symbolSize: Math.max(line.dot * POINT + 1, 5),
      itemStyle: { color: line.colour },
      lineStyle: { width: line.width * POINT, opacity: line.opacity },
      emphasis: { disabled: true },
    }));
    const across = panel.lines.flatMap((line) => line.x).filter((x) => x !== null);
    if (panel.guide && across.length) {
      const ends = [across.reduce((a, b) => Math.min(a, b)), across.reduce((a, b) => Math.max(a, b))];
      const guide = { type: "line", silent: true, showSymbol: false, tooltip: { show: false }, lineStyle: DASHED };
      const zero = { silent: true, symbol: "none", label: { show: false }, lineStyle: DASHED, data: [{ yAxis: 0 }] };
      series.push(panel.guide === "zero" ? { ...guide, data: [], markLine: zero } : { ...guide, data: ends.map((x) => [x, x]) });
    }
    const yAxis = axisOption(panel.y, false, width);
    if (panel.guide === "zero") yAxis.scale = false;
    if (panel.y.log) Object.assign(yAxis, { logBase: 2 });

    // Lines need not share their x values, so each is read at its own point nearest to the pointer.
    function valuesAt(hovered) {
      const x = hovered[0].axisValue, heading = panel.x.title ? `${panel.x.title}: ` : "";
      const rows = lines.map((line, number) => {
        const [at, y] = series[number].data.reduce((best, point) => (Math.abs(point[0] - x) < Math.abs(best[0] - x) ? point : best));
        const name = [line.name || panel.heading, line.part].filter(Boolean).join(", ");
        const elsewhere = show(at, panel.x) === show(x, panel.x) ? "" : ` at ${show(at, panel.x)}`;
        return [`${name}: ${show(y, panel.y)}${elsewhere}`, line.colour];
      });
      return [[heading + show(x, panel.x)], ...rows.reverse()];
    }

    const slider = {
      type: "slider", show: hasSlider, height: 22, bottom: 8, left: 52, right: 18, handleSize: "120%",
      brushSelect: false, showDetail: false, showDataShadow: false, throttle: 50,
    };
    return {
      grid: { left: 52, right: 18, top: 10, bottom: hasSlider ? 62 : 26 },
      xAxis: axisOption(panel.x, true, width),
      yAxis,
      series,
      dataZoom: dated ? [slider] : [],
      tooltip: tooltip("axis", valuesAt),
    };
  }

  function barsOption(panel, width) {
    const isNarrow = width < 500, rows = panel.names.map((_, row) => row);
    // On a phone, a count goes under its value.
    const labels = panel.labels.map((label) => (isNarrow ? label.replace(" (", "\n(") : label));
    const widest = (texts) => Math.max(...texts.map((text) => echarts.format.getTextRect(text, `12px ${TEXT.fontFamily}`).width));
    const left = Math.min(widest(panel.names) + 2, 0.36 * width), right = widest(labels);
    const side = (texts, axisLabel) => ({
      type: "category", data: rows, inverse: true, axisLine: { show: false }, axisTick: { show: false },
      axisLabel: { ...TEXT, interval: 0, formatter: (_, row) => texts[row], ...axisLabel },
    });
    // ECharts starts bars at zero, so the axis is shifted to put the centre there.
    const shift = (value) => (value === null ? null : value - panel.centre);
    const xAxis = { ...axisOption(panel.x, true, width - left - right), scale: false };
    xAxis.axisLabel.formatter = (value) => show(value + panel.centre, panel.x);
    const marks = {
      type: panel.as_dots ? "scatter" : "bar",
      barWidth: 14,
      data: rows.map((row) => ({ value: [shift(panel.values[row]), row], itemStyle: { color: panel.colours[row], opacity: 1 } })),
      markLine: { silent: true, symbol: "none", label: { show: false }, lineStyle: { color: GREY, type: "solid" }, data: [{ xAxis: 0 }] },
    };
    const whiskers = rows.filter((row) => panel.lows[row] !== null).map((row) => ({
      type: "line", silent: true, showSymbol: false, symbol: "none", lineStyle: { color: INK, width: 1.2 },
      data: [[shift(panel.lows[row]), row], [shift(panel.highs[row]), row]],
    }));
    function valuesAt(hovered) {
      const row = +hovered[0].axisValue, [low, high] = [panel.lows[row], panel.highs[row]].map((edge) => show(edge, panel.x));
      const interval = panel.lows[row] === null ? [] : [[`95% interval: ${low} to ${high}`]];
      return [[panel.names[row]], [`${panel.x.title}: ${panel.labels[row]}`, panel.colours[row]], ...interval];
    }
    return {
      grid: { left: left + 10, right: right + 16, top: 4, bottom: 26, outerBoundsMode: "none" },
      xAxis,
      yAxis: [
        side(panel.names, { width: left, overflow: "truncate" }),
        { ...side(labels, { color: INK, lineHeight: 14, align: "right", margin: right + 14 }), position: "right", axisPointer: { show: false } },
      ],
      series: [marks, ...whiskers],
      tooltip: { ...tooltip("axis", valuesAt), axisPointer: { type: "shadow", axis: "y" } },
    };
  }

  const [library, data] = await Promise.all([unpack("chart-library"), unpack("chart-data")]);
  document.head.append(element("script", { textContent: library }));
  const charts = JSON.parse(data), views = [], dateInputs = [];
  let dates = null; // The first and last moment that every dated chart shows, or null for all.
  let isPrinting = false;

  function draw({ plot, panel, hidden, isLast }) {
    const width = plot.getDom().clientWidth, hasSlider = isLast && isDated(panel.x) && !isPrinting;
    const option = panel.lines ? linesOption(panel, width, hidden, hasSlider) : barsOption(panel, width);
    if (dates && isDated(panel.x)) Object.assign(option.dataZoom[0], { startValue: dates[0], endValue: dates[1] });
    const rowHeight = width < 500 && panel.labels?.[0].includes(" (") ? 32 : 22;
    const height = (panel.lines ? panel.height * INCH : panel.names.length * rowHeight) + option.grid.top + option.grid.bottom;
    plot.getDom().style.height = `${height}px`;
    plot.clear();
    plot.resize({ width, height });
    plot.setOption({ ...option, animation: false, useUTC: true });
  }

  function zoom(to, source) {
    dates = to;
    const range = to ? { startValue: to[0], endValue: to[1] } : { start: 0, end: 100 };
    for (const { plot, panel } of views) {
      if (isDated(panel.x) && plot !== source) plot.dispatchAction({ type: "dataZoom", ...range }, { silent: true });
    }
    for (const inputs of dateInputs.filter((pair) => !pair.includes(source))) {
      inputs.forEach((input, end) => (input.value = to ? isoDay(to[end]) : input.defaultValue));
    }
  }

  function addDateInputs(form) {
    const [first, last] = [...form.querySelectorAll("input")];
    dateInputs.push([first, last]);
    form.addEventListener("change", (event) => {
      const isValid = first.validity.valid && last.validity.valid && first.value <= last.value;
      if (isValid) zoom([first.valueAsNumber, last.valueAsNumber + DAY - 1], event.target);
    });
    form.querySelector("button").addEventListener("click", () => zoom(null));
  }

  for (const figure of document.querySelectorAll("figure[data-chart]")) {
    const { panels } = charts[figure.id], hidden = new Set();
    const own = [...figure.querySelectorAll(".plot")].map((box, number) => ({
      plot: echarts.init(box, null, { renderer: "svg", width: 1, height: 1 }),
      panel: panels[number],
      hidden,
      isLast: number === panels.length - 1,
    }));
    views.push(...own);
    for (const { plot } of own) {
      plot.on("datazoom", () => {
        const { startValue, endValue } = plot.getOption().dataZoom[0];
        zoom([startValue, endValue], plot);
      });
    }
    for (const button of figure.querySelectorAll(".key button")) {
      button.addEventListener("click", () => {
        const wasHidden = hidden.delete(button.value);
        if (!wasHidden) hidden.add(button.value);
        button.setAttribute("aria-pressed", wasHidden);
        own.forEach(draw);
      });
    }
    figure.querySelectorAll(".dates").forEach(addDateInputs);
  }

  const fit = () => views.filter(({ plot }) => plot.getWidth() !== plot.getDom().clientWidth).forEach(draw);
  fit();
  addEventListener("resize", fit);
  // No script runs once a page is laid out for paper. So the page takes the paper's width first, and is drawn again.
  for (const event of ["beforeprint", "afterprint"]) {
    addEventListener(event, () => {
      isPrinting = document.documentElement.classList.toggle("printing", event === "beforeprint");
      views.forEach(draw);
    });
  }
  document.documentElement.classList.add("drawn");
})();
